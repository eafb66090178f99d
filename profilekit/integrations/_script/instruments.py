"""All that `profilekit run` installs in the script's process, and in the ranks and workers that it starts."""

from __future__ import annotations

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

import wrapt

from ..._default import default_run, verbs
from ..._notices import warn
from ..._process import family, workers
from ..._run import Run
from ..._sensors import Sensor
from .bars import patch_tqdm
from .calls import SAVE, Patches
from .functions import Target, with_targets_wrapped
from .jax_calls import patch_jax
from .steps import Evidence
from .torch_calls import patch_torch
from .trainers import TRAINERS, attaching
from .trial import Trial

_SAVES = (
    "accelerate.accelerator:Accelerator.save_model",
    "accelerate.accelerator:Accelerator.save_state",
    "diffusers.models.modeling_utils:ModelMixin.save_pretrained",
    "diffusers.pipelines.pipeline_utils:DiffusionPipeline.save_pretrained",
    "flax.training.checkpoints:save_checkpoint",
    "huggingface_hub.hub_mixin:ModelHubMixin.save_pretrained",
    "orbax.checkpoint:AsyncCheckpointer.save",
    "orbax.checkpoint:Checkpointer.save",
    "peft.peft_model:PeftModel.save_pretrained",
    "safetensors.flax:save_file",
    "safetensors.numpy:save_file",
    "safetensors.torch:save_file",
    "safetensors.torch:save_model",
    "torch.distributed.checkpoint:async_save",
    "torch.distributed.checkpoint:save",
    "torch.distributed.checkpoint:save_state_dict",
    "transformers.modeling_utils:PreTrainedModel.save_pretrained",
)
_LIGHTNING_LAUNCHERS = [
    f"{package}.strategies.launchers.subprocess_script:{function}"
    for package in ("lightning.fabric", "lightning_fabric")
    for function in ("_basic_subprocess_cmd", "_hydra_subprocess_cmd")
]
# The note by which a rank tells the process that launched it that there are ranks.
_RANKS = "ranks"
_NO_STEPS = "no steps found{}; for rates and an ETA, call profilekit.step() after each"
_NO_STEPS_AFTER_SECONDS = 60.0
# A plain loop of fewer steps before a trainer's is only a check of the model.
_LEAST_STEPS_OF_A_RUN = 10


@dataclass(frozen=True)
class Request:
    """What the command line has asked for."""

    presets: dict[str, Any]
    """Options of `start()`."""
    epochs: int | None
    track: list[str]
    stop_steps: int | None
    stop_seconds: float | None
    flags: list[str]
    """The same again as options of `profilekit run`."""


class Instruments:
    """Raises ValueError for a name that cannot be tracked."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._patches = Patches(request.epochs, self._before_training)
        self._tracked = [_tracked(name) for name in dict.fromkeys(request.track)]
        is_trial = request.stop_steps or request.stop_seconds
        self._trial = Trial(request.stop_steps, request.stop_seconds) if is_trial else None
        self._no_steps = _NoSteps(self._expects_steps)
        self._has_had_trainer = False

    def start(self) -> bool:
        """Begin the script's run. False if profilekit is switched off."""
        if is_active := self._begin_run().is_active:
            self._install()
            if self._trial:
                self._trial.watch(self._expects_steps, default_run().abandon)
        return is_active

    @property
    def is_trial_over(self) -> bool:
        return self._trial is not None and self._trial.is_over

    def _install(self) -> None:
        patches = self._patches
        wrapt.register_post_import_hook(functools.partial(patch_torch, patches), "torch")
        wrapt.register_post_import_hook(functools.partial(patch_jax, patches), "jax")
        wrapt.register_post_import_hook(functools.partial(patch_tqdm, patches.steps), "tqdm.std")
        wrappers: dict[str, Callable[[Any], Any]] = {
            **dict.fromkeys(_SAVES, lambda save: patches.timed(save, SAVE)),
            **dict.fromkeys(_LIGHTNING_LAUNCHERS, self._launching_under_run),
            "torch.distributed.distributed_c10d:init_process_group": self._then(self._before_training),
        }
        for name, attach in TRAINERS.items():
            wrappers[name] = functools.partial(attaching, attach, self._before_trainer)
        if self._trial:
            wrappers["multiprocessing.process:BaseProcess.join"] = self._then(self._end_with_ranks)
        for target in [*(Target(*each) for each in wrappers.items()), *self._tracked]:
            if target.module != "__main__":
                target.wrap_when_imported()
        family.hand_down(instruments=self)

    def prepare(self, code: CodeType, module: str) -> CodeType:
        """The script's code, with its own functions tracked. `module` is its name under `-m`."""
        targets = [target for target in self._tracked if target.is_in(code.co_filename, module)]
        return with_targets_wrapped(code, targets) if targets else code

    def script_ended(self, failed: bool) -> None:
        self._patches.end_loop(failed)
        if steps := self._patches.steps():
            steps.finish()
        if os.getpid() != self._patches.pid:
            return
        run = default_run().run()
        snapshot = run.snapshot()
        used = {key.label for path in snapshot.sections for key in path}
        for target in self._tracked:
            if target.trouble and ".".join(target.parts) not in used and not (failed or snapshot.rank):
                warn(f"--track {target.name}: {target.trouble}")
        if run.is_active and not (run.steps_taken or failed):
            if not (self._has_had_trainer or workers.has_note(_RANKS)):
                self._no_steps.say(run, "")
                if self._trial and not self._trial.is_over:
                    warn("with no steps, --stop-after could not end the script early")
            elif not (snapshot.foreground or default_run().is_started):
                default_run().abandon()  # the training has had its totals

    # Beginning a run

    def _begin_run(self) -> Run:
        self._patches.switch_on()
        return default_run().start_with_presets(self._request.presets, self._on_start)

    def _on_start(self, run: Run) -> None:
        run.is_launched = True
        for sensor in (self._no_steps, self._trial):
            if sensor is not None:
                sensor.follow(run)

    def _before_training(self) -> None:
        """A child that trains is a rank, unless it is a pool's or a loader's worker."""
        if self._trial and self._trial.is_over:
            self._trial.raise_if_over()
        if os.getpid() != self._patches.pid:
            is_worker = multiprocessing.current_process().daemon and not _has_process_group()
            if not (is_worker or family.is_importing_main()):
                workers.leave_note(_RANKS)
                self._begin_run()
        elif self._has_had_trainer and verbs.link.registry is None:
            self._begin_run()

    def _before_trainer(self) -> None:
        self._before_training()
        self._patches.end_loop(failed=False)
        if (steps := self._patches.steps()) and not steps.run.has_trainer:
            has_trained = steps.evidence > Evidence.BATCH and steps.run.steps_taken >= _LEAST_STEPS_OF_A_RUN
            if not has_trained:
                steps.forget()
            elif not default_run().is_started:
                steps.run.finish_after(None, "finished")
        self._has_had_trainer = True

    def _expects_steps(self) -> bool:
        return self._patches.expects_training() or self._has_had_trainer or workers.has_note(_RANKS)

    # Other processes

    def __reduce__(self) -> tuple[Any, ...]:
        """multiprocessing sends its config to a child that it spawns, and so this."""
        main = getattr(sys.modules["__main__"], "__spec__", None)
        return _install_in_child, (self._request, main.name if main else "")

    def install_in_child(self, module: str) -> None:
        """The child has imported the script by now. It is timed once it shows that it is a rank."""
        self._patches.switch_off()
        self._install()
        main = sys.modules["__main__"]
        for target in self._tracked:
            if target.is_in(getattr(main, "__file__", None) or "", module):
                target.wrap_in(main)

    def _launching_under_run(self, make_command: Callable[..., Any]) -> Callable[..., Any]:
        """Lightning starts its other ranks with this script's own command."""

        def under_run(command: list[str]) -> list[str]:
            return [command[0], "-m", "profilekit", "run", *self._request.flags, *command[1:]]

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            made = make_command(*args, **kwargs)
            return (under_run(made[0]), *made[1:]) if isinstance(made, tuple) else under_run(made)

        return wrapper

    def _end_with_ranks(self) -> None:
        """What follows the ranks in the script would look for results that they never made."""
        if self._trial and not self._trial.is_over and not family.is_child():
            self._trial.raise_if_over()

    @staticmethod
    def _then(after: Callable[[], None]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                after()
                return result

            return wrapper

        return wrap


def _install_in_child(request: Request, module: str) -> Instruments:
    instruments = Instruments(request)
    instruments.install_in_child(module)
    return instruments


def _tracked(name: str) -> Target:
    target: Target = Target(name, lambda function: verbs.track(".".join(target.parts))(function))
    return target


def _has_process_group() -> bool:
    distributed: Any = sys.modules.get("torch.distributed")
    return hasattr(distributed, "is_initialized") and distributed.is_initialized()


class _NoSteps(Sensor):
    """Says once why there is no step and no ETA."""

    def __init__(self, expects_steps: Callable[[], bool]) -> None:
        self._expects_steps, self._has_said = expects_steps, False

    def follow(self, run: Run) -> None:
        self._run = run
        run.add_sensor(self)

    def poll(self, elapsed: float, stepped: bool) -> None:
        if elapsed > _NO_STEPS_AFTER_SECONDS and not (self._run.registry.has_steps or self._expects_steps()):
            self.say(self._run, " yet")

    def say(self, run: Run, when: str) -> None:
        if not self._has_said:
            self._has_said = True
            run.notice(_NO_STEPS.format(when))
