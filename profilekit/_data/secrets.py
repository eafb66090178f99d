"""Masking passwords, tokens and keys, by the name that they stand under and by their shape."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

MASK = "***"
# Joins the name of a mapping to that of one of its entries.
_INSIDE = "\n"


def mask(item: Any, name: str = "") -> Any:
    """A copy of JSON data, such as a config or a command line, with each secret replaced by `MASK`.

    `name` is what the item is called.
    """
    if item is None or isinstance(item, bool):
        return item
    if _holds_secret(name, item):
        return MASK
    if isinstance(item, dict):
        return _mask_entries(item, name)
    if isinstance(item, list):
        return _mask_items(item, name)
    if not isinstance(item, str):
        return item
    if _is_login(name) and (login := re.fullmatch(r"([^\s:/]+):(?!//).+", item)):
        return f"{_mask_text(login[1], name)}:{MASK}"
    # The whole text is `name=value`, so the value may hold spaces.
    if (whole := re.fullmatch(r"([\w.+-]{1,80})=([^=]+)", item)) and _holds_secret(whole[1], whole[2]):
        return f"{whole[1]}={MASK}"
    return _mask_json(item) or _mask_text(item, name)


_FLAG = re.compile(r"--?[A-Za-z][\w.-]{0,80}")
_ASSIGNMENT = re.compile(r"(?P<name>[\w.+/@~-]{1,80})=(?!=*$)(?P<value>.+)", re.DOTALL)
# The name in a list of overrides, as in `--opts db.password X`, but not the name of a file.
_OVERRIDE = re.compile(r"(?!.*\.(?:ya?ml|json|toml|txt|env|py)$)[A-Za-z]\w{0,40}[._][\w.]{1,40}")
# `-p` is a password to many programs, and to others a port, a probability or a path.
_NO_PASSWORD = re.compile(r"\d{1,5}|\d*\.\d+|\de-\d+|[.~]{0,2}/.*|.+\.[a-z]{2,4}")


def mask_arguments(words: Sequence[str]) -> list[str]:
    """A command line's words, with each secret replaced by `MASK`."""
    masked, flag = [], ""
    for before, word in zip(["", *words], words, strict=False):
        if _FLAG.fullmatch(before) or _OVERRIDE.fullmatch(before):
            name = before
        elif not word.startswith("-") and _might_be_random(word):  # as in `--api-keys A B` and `login A`
            name = flag or (before if before.isalpha() else "")
        else:
            name = ""
        masked.append(_mask_argument(word, name))
        if word.startswith("-"):
            flag = word if _FLAG.fullmatch(word) else ""
    return masked


def _mask_argument(word: str, name: str) -> str:
    """Mask one word. `name` is the option or word before it, of which it may be the value."""
    if word.startswith("--") or re.fullmatch(r"-[A-Za-z]", word):
        name = ""
    if name and _mask_option(name, word) == MASK:
        return MASK
    if own := _ASSIGNMENT.fullmatch(word):
        value = _mask_option(own["name"], own["value"])
        return _mask_text(word, "") if value == own["value"] else f"{_mask_text(own['name'], '')}={value}"
    if re.fullmatch(r"-p(?![a-z_-]+$).+", word):  # as in `-pS3cret`, but not `-pretrained`
        return "-p" + _mask_option("-p", word[2:])
    return _mask_option(name, word)


def _mask_option(name: str, value: str) -> str:
    if (name == "-p" and not _NO_PASSWORD.fullmatch(value)) or (name == "--key" and re.search(r"\d", value)):
        return MASK
    if name in ("-u", "--user") and ":" in value:
        value = f"{value.partition(':')[0]}:{MASK}"
    masked: str = mask(value, name)
    return masked


def _mask_json(text: str) -> str | None:
    """JSON text with its secrets masked; None if it is not JSON, or has none."""
    try:
        data = json.loads(text) if text.startswith(("[", "{")) else None
        return json.dumps(masked) if (masked := mask(data)) != data else None
    except (ValueError, RecursionError):
        return None


def _mask_entries(entries: dict[str, Any], name: str) -> dict[str, Any]:
    outer = name.rpartition(_INSIDE)[2]
    names = {key: f"{outer}{_INSIDE}{key}" for key in entries}
    by_role = {key.lower().removeprefix("parameter"): key for key in entries}
    label = by_role.get("name") or by_role.get("key")
    value = by_role.get("value") or by_role.get("val")
    if label and value:  # as in Kubernetes' lists of environment variables
        names.update({label: "", value: str(entries[label])})
    return {_mask_text(key, "id"): mask(value, names[key]) for key, value in entries.items()}


def _mask_items(items: list[Any], name: str) -> list[Any]:
    """Each item is judged by the list's name, and by the item before it if that looks like a name."""
    if len(items) == 2 and _is_login(name):
        return [mask(items[0], name), mask(items[1], "password")]
    masked = []
    for index, item in enumerate(items):
        before = _name_before(items, index)
        is_secret = before and _might_be_random(item) and _holds_secret(name, item)
        masked.append(MASK if is_secret else mask(item, before or name))
    return masked


def _name_before(items: list[Any], index: int) -> str:
    """The flag before a word of a command line, or the first item of a pair."""
    before, item = items[index - 1] if index else None, items[index]
    if not isinstance(before, str) or not re.fullmatch(r"-{0,2}[A-Za-z][\w.-]{0,80}", before):
        return ""
    if isinstance(item, str) and item.startswith("--"):
        return ""
    named = before.startswith("-") or len(items) == 2 or _might_be_random(item)
    return before if named else ""


# Names


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


# Words that may follow the telling word of a name, as in HF_TOKEN_2 and api_key_prod.
_TRAILER_WORD = _any_of("prod production dev test ci staging old new ro rw read write b64 value str")
_TRAILER = rf"(?:_{_TRAILER_WORD})*$"
_SECRET_NAME = re.compile(
    r"pass_?w(or)?d|pass_?phrase|passcode|secret|credential|authorization|conn(ection)?_?str|webhook"
    + "|"
    + _any_of(
        "api app access private priv auth account signing ssh license encryption master service subscription "
        "client consumer deploy admin storage wandb openai anthropic comet aws azure hf"
    )
    + r"_?keys?(?![a-z])|(access|api|auth|refresh|bearer)_?token(?!izer)"
    + "|pwd(_|$)|(^|_)"
    + _any_of("pw auth oauth creds cookies? dsn pat jwt bearer sas psk mnemonic")
    + _TRAILER
)
# These endings are secrets too, except after the words that training configs put before them.
_ORDINARY_BEFORE = {
    "token": _any_of(
        "bos eos pad unk sep cls mask eot eod eol eom boi eoi sos start end stop special image img video "
        "audio vision class per max min num n next first last placeholder initializer blank prefix suffix "
        "middle padding unknown delimiter think thinking sentinel instance register oov lang task concept"
    ),
    "pass": _any_of(
        "forward backward fwd bwd first second last single multi one two low high band num n by over com"
    ),
}
_ENDING = re.compile(rf"(?:(?P<before>[a-z]+)_?)??(?P<word>token|pass){_TRAILER}")
# Under these, a value is a secret unless it reads as a word: `sort_key=length` is not.
_KEY_ENDING = re.compile(rf"(^|_)keys?{_TRAILER}")
_ORDINARY_KEY = re.compile(
    _any_of("sort label text metric input output image data target checkpoint model state")
)
_SUSPECT_NAME = re.compile(r"(^|_)(tokens?|keys?|pass|auth|pin|sig|signature|login|session|p|k|t|a)(_|$)")
# Under these names, a long random string is a hash or an id, and not a secret.
_DIGEST_NAME = re.compile(r"(^|_)(commit|sha|hash|rev|revision|checksum|md|digest|uuid|id|fingerprint|git)$")


def _words(name: str) -> str:
    """A name in snake case, without digits: `wandb.apiKey2` becomes `wandb_api_key`."""
    return re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", "_", name[-200:]).lower().strip("_")


def _is_login(name: str) -> bool:
    """Whether a pair under this name is a user and a password."""
    return bool(re.search(rf"(^|_)login{_TRAILER}", _words(name.rpartition(_INSIDE)[2])))


def _holds_secret(name: str, value: Any) -> bool:
    """Whether this whole value is a secret, to judge by the name that it stands under."""
    outer, _, own = name.rpartition(_INSIDE)
    words = _words(own)
    if _is_setting(value):
        return False
    # The name around it counts only for a bare word, as in `key` inside `wandb`.
    if _SECRET_NAME.search(f"{_words(outer)}_key" if words == "key" else words):
        return True
    if ending := _ENDING.search(words):
        return _might_be_random(value) or not re.fullmatch(
            _ORDINARY_BEFORE[ending["word"]], ending["before"] or ""
        )
    if not isinstance(value, str) or not value:
        return False
    if _KEY_ENDING.search(words):
        is_variable = own.isupper() and not _ORDINARY_KEY.search(words)
        return is_variable or not all(map(_PLAIN_WORD.fullmatch, re.split(r"[\W_]+", value)))
    is_suspect = _SUSPECT_NAME.search(words) or re.search(r"(tokens|keys)$", _words(outer))
    return bool(is_suspect) and _might_be_random(value)


def _is_setting(value: Any) -> bool:
    """A small number, or a vocabulary's marker such as `<pad>`, is no secret under any name."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"<[\w|/]{1,24}>|-?\d{1,3}", value))
    return isinstance(value, (int, float)) and abs(value) < 1000


# Shapes

# Such as `length`, `BLEU4`, `inputIds`, `mAP50` and `imagenet1k`.
_PLAIN_WORD = re.compile(r"(?:[a-z]{1,16}|[A-Za-z]{1,4})?(?:[A-Z][a-z]{2,12}){0,4}(?:\d{1,2}[a-z]{0,3})?")
# Private keys, and tokens whose issuers give them a prefix.
_KNOWN_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|$)"
    r"|(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org|gh[pousr]|gsk|r8|npm|[sr]k_(?:live|test)|whsec)_(?=[a-z]*[A-Z\d]|[a-z]{20})[A-Za-z0-9]{10,}"
    r"|(?:github_pat_|wandb_v1_|glpat-|xox[a-z]-|xapp-|sk-|xai-|nvapi-|pplx-|tvly-|pypi-|ya29\.|SG\.|hvs\.)"
    r"(?=[\w.-]*[A-Z\d]|[a-z]{20})[\w.-]{10,}"
    r"|A[KS]IA[A-Z0-9]{12,}|AIza[\w-]{20,}|eyJ[\w-]{8,}\.[\w.-]+"
    r")",
    re.DOTALL,
)
# Each has a group `secret`. The rest of the match stays.
_IN_CONTEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^/\s:@]*:(?!\d{1,5}/)(?P<secret>\S+)@",  # a URL's password, which may hold / and @
        r"://(?!git@)(?P<secret>[^/\s:@]+)(?::?@|:(?<=\w{12}:)\*\*\*@)",  # a token in place of the user
        r"(?:^|\s)[\w.-]+:(?P<secret>[^\s@/]+)@(?!sha256:|latest|\d+(?![\d.]))[\w.-]",  # user:password@host
        r"\bmysql\w*\s[^\n]{0,200}?\s-p(?P<secret>\S+)",
        r"\b(?:sshpass\s+-p\s*|login\s+\S+\s+password\s+)(?P<secret>\S+)",
        r"(?:^|\s)(?:-u|--user)[ =]?[\"']?[^\s:]+:(?P<secret>[^\s\"']+)",
        r"\b(?:authorization|cookie)\\?[\"']?\s*[:=]\s*\\?[\"']?(?P<secret>[^\n\"'\\]+)",
        r"\b(?:bearer|basic|token)\s+(?P<secret>(?=[a-z._-]*[\d=]|\S{20})[\w.~+/=-]{8,})",
        r"(?:hooks\.slack\.com/\w+|/webhooks?)/(?P<secret>[^\s\"']+)",
        r"(?:[?&]code=|(?:token|secret|password|key)%3D)(?P<secret>[^\s&\"']{8,})",
        r"\b(?:set|setenv|export)\s+[\w.-]{0,60}(?:secret|token|password)\w{0,20}\s+(?P<secret>[^\s=]+)",
        r"<[\w:]{0,40}(?:password|secret|token|key)>(?P<secret>[^<]+)</",
    )
]
# `NAME=value`, `name: value`, `"name": "value"`, `--name value`, `"--name", "value"` and `login value`.
_NAME_IN_TEXT = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,80})"
    r"(?:\\?[\"']?\]?[ \t]*(?P<sign>=>|[:=])(?:\n(?=[ \t]))?[ \t]*|(?:[\"'],)?(?:[ \t]|\\\n)+(?!--))"
)
# Text in quotes, or in brackets, or up to a space or the next `name=`.
_VALUE_IN_TEXT = re.compile(
    r"(?P<quote>\\?[\"'])(?P<quoted>.*?)(?:(?<!\\)(?P=quote)|$)|[\[({].*?(?:[\])}]|$)|(?:[^\s&;,]|[&;,](?!\s|$|[\w.-]+=))+",
    re.DOTALL,
)
_LONG_WORD = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# Letters that English does not put together.
_NOT_IN_WORDS = re.compile(r"[^aeiouy]{4}|q[^uw]|[jvz][^aeiouy]|[^aeiouyn][jxzq]", re.IGNORECASE)
# `Qwen2ForMaskedLM` is Qwen, 2, For, Masked and LM.
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


def _might_be_random(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[^\s/]{8,}", value)) and _is_random(value, 8)


def _is_random(text: str, shortest_run: int) -> bool:
    """Whether it has a long run of letters and digits, and little of that can be read as words."""
    runs = re.findall(rf"[A-Za-z0-9]{{{shortest_run},}}", text)
    if any(len(run) >= 20 and not run.isalpha() and (run.islower() or run.isupper()) for run in runs):
        return True
    pieces = [piece for run in runs for piece in _PIECE.findall(run)]
    in_words = sum(len(piece) for piece in pieces if _can_be_read(piece))
    return len(pieces) >= len(runs) + 3 and in_words < 0.55 * sum(map(len, runs))


def _can_be_read(piece: str) -> bool:
    pronounceable = re.search("(?i)[aeiouy]", piece) and not _NOT_IN_WORDS.search(piece)
    return len(piece) >= 3 and not piece.isupper() and bool(pronounceable)


def _mask_text(text: str, name: str) -> str:
    """Mask the secrets inside free text, and keep the rest."""
    text = _KNOWN_TOKEN.sub(MASK, text)
    for pattern in _IN_CONTEXT:
        text = pattern.sub(_mask_group, text)
    text = _mask_named_values(text)
    return text if _DIGEST_NAME.search(_words(name)) and len(text.split()) == 1 else _mask_opaque(text)


def _mask_group(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _mask_named_values(text: str) -> str:
    """Mask each value in the text that follows a secret's name, as in `token=VALUE`."""
    kept, done = [], 0
    for found in _NAME_IN_TEXT.finditer(text):
        value = _VALUE_IN_TEXT.match(text, found.end()) if _is_suspect(found["name"]) else None
        if value is None or found.start() < done or value[0].startswith(MASK):
            continue
        start, end = value.span("quoted" if value["quote"] else 0)
        # Two words with only a space between them are mostly prose.
        is_name = found["sign"] or found["name"].startswith("-") or _might_be_random(text[start:end])
        if is_name and _holds_secret(found["name"], text[start:end]):
            kept += [text[done:start], MASK]
            done = end
    return "".join(kept) + text[done:]


def _is_suspect(name: str) -> bool:
    words = _words(name)
    return bool(_SECRET_NAME.search(words) or _SUSPECT_NAME.search(words) or _ENDING.search(words))


def _mask_opaque(text: str) -> str:
    """Mask long random strings. File paths stay, since caches name their folders by hashes."""

    def replace(match: re.Match[str]) -> str:
        word, before = match[0], text[max(0, match.start() - 40) : match.start()]
        if re.search(r"https?:\S*$", before):  # a token may be a part of the address
            return "/".join(MASK if _is_opaque(part) else part for part in word.split("/"))
        folders = [part for part in word.split("/")[:-1] if part]
        is_path = any(re.fullmatch(r"[a-z][a-z_-]{3,}", part) for part in folders) or (
            re.search(r"(\w:|[.~])$", before) and word[0] == "/"
        )
        if is_path or _DIGEST_NAME.search(_words(before)):
            return word
        return MASK if _is_opaque(word) else word

    return _LONG_WORD.sub(replace, text)


def _is_opaque(word: str) -> bool:
    if re.fullmatch(r"[a-z\d]{1,16}([_-][a-z\d]{1,12})+", word) and not _UUID.match(word):  # a run's name
        return False
    return len(word) >= 20 and (_is_random(word, 8) or bool(_UUID.match(word)))
