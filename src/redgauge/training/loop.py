"""Running a trl trainer the same way in every recipe: tracked, resumable and quiet."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
from torch.utils.tensorboard import SummaryWriter
from transformers import PrinterCallback, TrainerCallback
from transformers.integrations import TensorBoardCallback
from trl import SFTConfig, SFTTrainer

from redgauge.console import progress, say, warn
from redgauge.errors import InputError, RedgaugeError
from redgauge.hub.push import push
from redgauge.models.local.weights import device
from redgauge.store import share
from redgauge.training.resuming import COMPLETE, last_checkpoint, step_of
from redgauge.training.settings import Tuning
from redgauge.training.setup import unread_towers
from redgauge.training.tracking import draw_curves, require_wandb

# transformers renamed this setting in 5.23, and GPU images often have an earlier release.
_CHECKPOINTING = "activation" if hasattr(SFTConfig, "activation_checkpointing") else "gradient"
_SHOWN = {
    "loss": "loss",
    "eval_loss": "validation loss",
    "eval_auroc": "AUROC",
    "eval_miss_rate": "misses",
    "eval_false_alarm_rate": "false alarms",
}


class AdapterTrainer(SFTTrainer):
    """trl's trainer, which here keeps the adapter in float32 and sends no telemetry."""

    def __init__(self, model: Any, **arguments: Any) -> None:
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        # trl rounds a QLoRA adapter to bfloat16, but peft loads a checkpoint as float32. A resumed
        # run would then differ from an unbroken one.
        weights = [(weight, weight.data) for weight in model.parameters() if weight.requires_grad]
        super().__init__(model, **arguments)
        for weight, data in weights:
            weight.data = data.to(weight.device)


def sft_config(tuning: Tuning, checkpoints: Path, seed: int, model: Any, **more: Any) -> SFTConfig:
    """Arguments for rows that are already token ids. The recipe's own keys have the last word.

    A dry run has no `model`.
    """
    if tuning.wandb_project:
        require_wandb(tuning.wandb_project)
    on_gpu, dtype = device().type == "cuda", model and model.dtype
    arguments = {
        "output_dir": str(checkpoints),
        "run_name": checkpoints.parent.name,
        "seed": seed,
        "learning_rate": tuning.learning_rate,
        "num_train_epochs": tuning.epochs,
        "max_steps": tuning.max_steps or -1,
        "per_device_train_batch_size": tuning.batch_size,
        "per_device_eval_batch_size": tuning.batch_size,
        "gradient_accumulation_steps": tuning.accumulation,
        "warmup_steps": tuning.warmup_share,
        f"{_CHECKPOINTING}_checkpointing": tuning.gradient_checkpointing,
        "train_sampling_strategy": "group_by_length",
        "use_cpu": not on_gpu,
        "bf16": dtype == torch.bfloat16,
        "fp16": on_gpu and dtype == torch.float16,
        "dataloader_pin_memory": on_gpu,
        # trl would pad to 128 on an H100, for cuDNN's attention, which `load_model` turns off.
        "pad_to_multiple_of": 8 if on_gpu else None,
        # An adapter that was made elsewhere may reach into such a tower.
        "ddp_find_unused_parameters": bool(model and unread_towers(model)),
        "save_steps": tuning.checkpoint_every,
        "save_total_limit": 2,
        "logging_steps": 10,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": "wandb" if tuning.wandb_project else "none",
        "max_length": None,
        "dataset_kwargs": {"skip_prepare_dataset": True},
    }
    try:
        config = SFTConfig(**arguments | more | tuning.sft)
    except ValueError as error:
        raise InputError(f"train: {' '.join(str(error).split())}") from None
    config._n_gpu = min(config.n_gpu, 1)  # one process takes one GPU, however many it can see
    return config


def push_checkpoint(folder: Path, tuning: Tuning) -> None:
    """A Hub outage is no reason to lose a training run."""
    if tuning.push_to:
        try:
            push(folder, tuning.push_to)
        except (RedgaugeError, OSError) as error:
            warn(f"{folder.name} was not pushed: {error}")


def fit(
    trainer: Any, tuning: Tuning, describe: Callable[[Path], None] = lambda folder: None
) -> None:
    """Train, from the last complete checkpoint if there is one.

    `describe` adds the recipe's own files, such as a card, to each checkpoint.
    """
    checkpoints = Path(trainer.args.output_dir)
    last = last_checkpoint(checkpoints)
    trainer.accelerator.wait_for_everyone()
    if trainer.is_world_process_zero():
        checkpoints.mkdir(parents=True, exist_ok=True)
        share(checkpoints, like=checkpoints)  # transformers writes there as it likes
        for folder in list(checkpoints.glob("checkpoint-*")):
            if not (folder / COMPLETE).exists():
                shutil.rmtree(folder)
        if last:
            say(f"resuming from {last}")
    trainer.remove_callback(PrinterCallback)
    with repeatable(trainer.model, tuning.deterministic), ExitStack() as stack:
        if trainer.is_world_process_zero():
            # Steps that a kill undid are taken out of the curves.
            step = step_of(last) if last else 0
            writer = SummaryWriter(str(checkpoints.parent / "tensorboard"), purge_step=step + 1)
            trainer.add_callback(TensorBoardCallback(stack.enter_context(writer)))
        trainer.add_callback(_Watcher(trainer.accelerator, tuning, describe, stack))
        trainer.train(resume_from_checkpoint=str(last) if last else None)


class _Watcher(TrainerCallback):
    def __init__(
        self, accelerator: Any, tuning: Tuning, describe: Callable[[Path], None], stack: ExitStack
    ) -> None:
        self._accelerator = accelerator
        self._tuning = tuning
        self._describe = describe
        self._stack = stack
        self._advance: Callable[[int], None] = lambda count: None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self._advance = self._stack.enter_context(
                progress("training", state.max_steps - state.global_step)
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance(1)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        shown = [f"{name} {logs[key]:.3f}" for key, name in _SHOWN.items() if key in logs]
        if shown and state.is_world_process_zero:
            say(f"step {state.global_step}: {', '.join(shown)}")

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            draw_curves(state.log_history, Path(args.output_dir).with_name("curves.png"))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            (folder / "training_args.bin").unlink(missing_ok=True)  # a pickle that nothing reads
            self._describe(folder)
            (folder / COMPLETE).touch()
            push_checkpoint(folder, self._tuning)


@contextmanager
def repeatable(model: Any, wanted: bool = True) -> Iterator[None]:
    """Ask torch for kernels that give the same result every time, which exact resuming needs.

    On a GPU, attention's backward pass otherwise adds up its parts in any order.
    transformers' `full_determinism` would also make every kernel launch wait for the last one.
    """
    if not wanted or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # Filling new memory only costs time here. torch's stubs lack the setting.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Not `warn_only` from the start: with that, attention warns and keeps its faster kernel.
    torch.use_deterministic_algorithms(True)
    try:
        if missing := _missing_kernel(model):
            warn(f"a resumed run may differ slightly from an unbroken one: {missing}")
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _missing_kernel(model: Any) -> str | None:
    """What torch says if a short pass through the model needs a kernel that isn't repeatable."""
    ids = torch.ones(1, 8, dtype=torch.long, device=model.device)
    try:
        model.eval()(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    except RuntimeError as error:
        if "deterministic" not in str(error):
            raise
        return str(error).partition(", but")[0]
    finally:
        model.zero_grad()
    return None
