"""`Snapshot.about`, in real processes and real repositories."""

import configparser
import importlib.metadata
import importlib.util
import os
import pathlib
import platform
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import types

import pytest
from test_saved_support import cells, cli

import profilekit

STEP = "import profilekit\nprofilekit.step()\n"
RUN = ("-m", "profilekit", "run")


@pytest.fixture
def ran(tmp_path):
    """Runs Python with these arguments, and gives what its dump says."""

    def run(*arguments, cwd=tmp_path, status=0, **options):
        shutil.rmtree(tmp_path / "runs", ignore_errors=True)
        env = {**os.environ, "PROFILEKIT_DIR": str(tmp_path / "runs")}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, timeout=120, **options
        )
        assert done.returncode == status, done.stderr
        return profilekit.load(tmp_path / "runs").about

    return run


def write(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-m", f"In {folder}")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Makes one that holds `src/train.py`, with no commit yet."""
    if shutil.which("git") is None:
        pytest.skip("needs git")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Someone")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "someone@example.com")

    def make(name="project", source=STEP):
        write(tmp_path / name / "src" / "train.py", source)
        git(tmp_path / name, "init")
        return tmp_path / name

    return make


# The script and its arguments


@pytest.mark.parametrize("launcher", [(), RUN], ids=["python", "run"])
def test_a_script(ran, repository, tmp_path, launcher):
    source = "import os, sys\ndel sys.argv[1:]\nos.chdir('/')\n" + STEP
    project = repository(source=source)
    git(project, "remote", "add", "origin", "https://me:hunter2@example.com/private.git")
    head = commit(project)
    about = ran(*launcher, "project/src/train.py", "--max-tokens", "512", "--api-key", "hunter2")
    assert (about.script, about.commit, about.host) == ("project/src/train.py", head, socket.gethostname())
    assert about.arguments == ("--max-tokens", "512", "--api-key", "***")
    assert about.versions["python"].startswith(platform.python_version()) and about.device.startswith("CPU")
    for form in ("text", "markdown", "json"):
        shown = cli("show", tmp_path / "runs", "--format", form).out
        assert head in shown and "--max-tokens" in shown
        assert "hunter2" not in shown and "example.com" not in shown
    assert cells(cli("show", tmp_path / "runs").out, "Command") == [about.script, *about.arguments]


@pytest.mark.parametrize("launcher", [(), RUN], ids=["python", "run"])
@pytest.mark.parametrize("module", ["src.train", "src"])
def test_a_module_whose_package_starts_the_run(ran, repository, launcher, module):
    project = repository()
    write(project / "src" / "__init__.py", STEP)
    write(project / "src" / "__main__.py", STEP)
    head = commit(project)
    about = ran(*launcher, "-m", module, "--lr", "1", cwd=project)
    assert (about.script, about.arguments, about.commit) == (module, ("--lr", "1"), head)


def test_code_from_the_command_line_or_a_pipe_is_not_kept(ran, repository):
    head = commit(project := repository())
    about = ran("-c", STEP, "a", cwd=project)
    assert (about.script, about.arguments, about.commit) == ("-c", ("a",), head)
    assert ran(input=STEP.encode()).script == "<stdin>"


@pytest.mark.slow
@pytest.mark.parametrize(("session", "script"), [("", "<notebook>"), ("/a/mnist.ipynb", "/a/mnist.ipynb")])
def test_a_notebook(tmp_path, session, script):
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client.manager").KernelManager(
        transport="ipc", ip=str(tmp_path / "k")
    )
    manager.start_kernel(cwd=tmp_path, env={**os.environ, "JPY_SESSION_NAME": session})
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        client.execute_interactive("import profilekit; profilekit.start(dir='runs').finish()", timeout=60)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    about = profilekit.load(tmp_path / "runs").about
    assert (about.script, about.arguments) == (script, ())


def test_a_spawned_rank(ran, tmp_path):
    source = """
        import multiprocessing, profilekit
        def rank(): profilekit.start(); profilekit.step()
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=rank).start()"""
    write(tmp_path / "train.py", source)
    about = ran("train.py", "--lr", "1")
    assert (os.path.basename(about.script), about.arguments) == ("train.py", ("--lr", "1"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_bytes_that_are_not_utf8(ran, tmp_path):
    write(tmp_path / os.fsdecode(b"caf\xe9.py"), STEP)
    about = ran("-X", "utf8", b"caf\xe9.py", b"--name=\xff", "数据")
    assert (about.script, about.arguments) == (r"caf\xe9.py", (r"--name=\xff", "数据"))


@pytest.mark.parametrize(("words", "kept"), [(["a"] * 5000, 200), (["ab " * 3000] * 30, 20)])
def test_arguments_are_bounded(ran, words, kept):
    *arguments, rest = ran("-c", STEP, *words).arguments
    assert (len(arguments), rest) == (kept, f"... {len(words) - kept:,} more")
    assert max(map(len, arguments)) <= 500


@pytest.mark.parametrize(
    "damage",
    [
        "del sys.argv",
        "sys.argv = []",
        "sys.argv = [None, 3, b'x']",
        "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    ],
)
def test_an_odd_process_still_says_the_rest(ran, damage):
    assert ran("-c", f"import os, sys, numpy\n{damage}\n{STEP}").host == socket.gethostname()


# The commit


def test_each_state_of_head(ran, repository):
    project = repository()
    script = project / "src" / "train.py"
    assert ran(script).commit == ""
    first = commit(project)
    git(project, "branch", "team/fix-2")
    git(project, "checkout", "-b", "team/fix")
    second = commit(project)
    git(project, "pack-refs", "--all")
    assert ran(script).commit == second
    third = commit(project)  # the packed ref is now stale
    assert ran(script).commit == third
    git(project, "checkout", first)
    assert ran(script).commit == first


def test_a_worktree_a_submodule_and_a_link(ran, repository, tmp_path):
    project, library = repository(), repository("library")
    in_library, _ = commit(library), commit(project)
    git(project, "worktree", "add", tmp_path / "tree")
    in_tree = commit(tmp_path / "tree")
    git(project, "submodule", "add", library, "vendor")
    commit(project)
    git(project, "pack-refs", "--all")
    (project / "link.py").symlink_to(library / "src" / "train.py")
    assert ran("../tree/src/train.py", cwd=project).commit == in_tree
    assert ran("vendor/src/train.py", cwd=project).commit == in_library
    assert ran("link.py", cwd=project).commit == in_library


def test_the_working_directory_counts_only_for_an_installed_program(ran, repository, tmp_path):
    head, python = commit(project := repository()), repository("pyenv")
    write(python / "site-packages" / "tool.py", STEP)
    commit(python)
    write(tmp_path / "outside.py", STEP)
    assert ran(python / "site-packages" / "tool.py", cwd=project).commit == head
    assert ran(tmp_path / "outside.py", cwd=project).commit != head


@pytest.mark.parametrize(("launcher", "start"), [((), "profilekit.start()"), (RUN, "")])
def test_head_may_move_during_the_set_up(ran, repository, launcher, start):
    source = f"""
        import profilekit, subprocess
        {start}
        subprocess.run("git -C project commit --allow-empty -m later".split(), check=True)
        profilekit.step()"""
    head = commit(project := repository(source=source))
    assert ran(*launcher, "project/src/train.py").commit == head != git(project, "rev-parse", "HEAD")


@pytest.mark.parametrize("head", [b"", b"\xff\0", b"ref: refs/\0", b"ref: refs/../HEAD", "a pipe"])
def test_a_damaged_repository_has_no_commit(ran, repository, head):
    commit(project := repository())
    file = project / ".git" / "HEAD"
    file.unlink()
    os.mkfifo(file) if head == "a pipe" else file.write_bytes(head)
    about = ran("src/train.py", cwd=project)
    assert (about.script, about.commit) == ("src/train.py", "")


# Versions and the device


def test_the_release_is_that_of_the_package(make):
    metadata = configparser.ConfigParser()
    metadata.read(pathlib.Path(__file__).parents[1] / "setup.cfg")
    assert make().snapshot().about.versions["profilekit"] == metadata["metadata"]["version"]


def test_nothing_is_imported_loaded_or_started(ran, repository):
    source = """
        import importlib.util, sys, profilekit
        spec = importlib.util.find_spec("timm")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["timm"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["timm"])
        events = set()
        sys.addaudithook(lambda event, _: events.add(event))
        profilekit.step()
        import peft
        profilekit.finish()
        assert not events & {"subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"}
        assert not {"torch", "jax", "keras"} & set(sys.modules)"""
    project = repository(source=source)
    write(project / "src" / "timm.py", "import os; os._exit(3)")
    write(project / "src" / "peft.py", "__version__ = '1.2'")
    commit(project)
    about = ran(project / "src" / "train.py")
    assert set(about.versions) == {"python", "profilekit", "peft"} and about.commit


@pytest.mark.slow
def test_real_libraries_and_no_backend_is_started(ran):
    if not all(map(importlib.util.find_spec, ("torch", "jax", "transformers"))):
        pytest.skip("needs torch, jax and transformers")
    source = """if True:
        import io, profilekit
        profilekit.step()
        import jax, torch, transformers
        profilekit.snapshot()
        assert not jax._src.xla_bridge.backends_are_initialized() and not torch.cuda.is_initialized()
        device = jax.devices()[0]
        name = profilekit.snapshot().about.device
        assert name.startswith("CPU") if device.platform == "cpu" else name == device.device_kind
        torch.save(profilekit.state_dict(), file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)"""
    versions = ran("-c", source).versions
    for name in ("torch", "jax", "transformers"):
        assert versions[name].split("+")[0] == importlib.metadata.version(name).split("+")[0]


def test_a_gpu_is_named_once_the_program_has_initialised_it(make, monkeypatch):
    profiler, asked = make(device=False), []
    cuda = types.SimpleNamespace(
        is_initialized=lambda: False,
        current_device=lambda: 1,
        get_device_name=lambda index: asked.append(index) or "NVIDIA H100",
    )
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(sys.modules, "torch.version", types.SimpleNamespace(cuda="12.4", hip=None))
    about = profiler.snapshot().about
    assert about.device.startswith("CPU") and about.versions["cuda"] == "12.4" and asked == []
    cuda.is_initialized = lambda: True
    assert {profiler.snapshot().about.device for _ in range(3)} == {"NVIDIA H100"} and asked == [1]


def test_a_jax_accelerator(make, monkeypatch):
    devices = [types.SimpleNamespace(device_kind="TPU v4")]
    backend = types.SimpleNamespace(platform="tpu", local_devices=lambda: devices)
    profiler = make()
    bridge = types.SimpleNamespace(_default_backend=backend, process_count=lambda: 1)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    assert profiler.snapshot().about.device == "TPU v4"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_hung_device_is_not_asked_after_a_signal(ran):
    source = """if True:
        import os, sys, time, types, profilekit
        profilekit.start(device=False)
        hang = lambda *arguments: time.sleep(100)
        cuda = types.SimpleNamespace(is_initialized=lambda: True, current_device=hang, get_device_name=hang)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
        os.kill(os.getpid(), 15)
        hang()"""
    about = ran("-c", source, status=-signal.SIGTERM)
    assert (about.script, about.device) == ("-c", "CUDA device")
