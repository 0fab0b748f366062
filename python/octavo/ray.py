"""Calibrating and running on a Ray cluster. It needs the `ray` extra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._build import Observer, build
from ._engine import Engine, Path, deserialize, load
from ._native import Error

try:
    import pyarrow
    import ray
    import ray.data
except ImportError as error:
    raise ImportError("octavo.ray needs Ray; run `pip install 'octavo[ray]'`") from error

__all__ = ["Runner", "calibrate"]

Columns = Mapping[str, Any]


def _on_this_worker(engine: Engine | bytes | Path, device: str | None) -> Engine:
    """With a thread for each CPU that Ray gave the worker, since others share the machine."""
    context = ray.get_runtime_context() if ray.is_initialized() else None
    is_worker = context is not None and context.worker.mode == ray.WORKER_MODE
    threads = max(int(context.get_assigned_resources().get("CPU", 1)), 1) if context and is_worker else None
    if isinstance(engine, Engine):
        device = device or engine.device.partition(":")[0]
        engine = engine.serialize()
    return deserialize(engine, device, threads) if isinstance(engine, bytes) else load(engine, device, threads)


def _input_columns(engine: Engine, batch: Columns) -> dict[str, str]:
    names = [info.name for info in engine.inputs]
    if len(names) == len(batch) == 1:
        return dict(zip(names, batch, strict=True))
    if missing := [name for name in names if name not in batch]:
        raise Error(f"the dataset has no column '{missing[0]}', only {list(batch)}; use `rename_columns`")
    return {name: name for name in names}


def _stacks(engine: Engine, batch: Columns, most_rows: int | None = None) -> Iterator[dict[str, Any]]:
    """The inputs in batches. Ray gives rows of several shapes as objects, and those go one by one."""
    inputs = {name: batch[column] for name, column in _input_columns(engine, batch).items()}
    rows = len(next(iter(inputs.values())))
    is_ragged = any(values.dtype == object for values in inputs.values())
    step = 1 if is_ragged else most_rows or max(rows, 1)
    for first in range(0, rows, step):
        yield {
            name: np.stack(x[first : first + 1]) if is_ragged else x[first : first + step] for name, x in inputs.items()
        }


class _ShardObserver:
    def __init__(self, floats: "list[ray.ObjectRef]", device: str) -> None:
        self._floats, self._device = floats[0], device
        self._ready: tuple[Engine, Observer] | None = None

    def __call__(self, shard: Columns) -> "pyarrow.Table":
        # A refusal travels as a result: Ray would bury it in a traceback, or retry it.
        observations, refusal = b"", ""
        try:
            if self._ready is None:
                engine = _on_this_worker(ray.get(self._floats), self._device)
                self._ready = engine, Observer(engine)
            observations = self._ready[1].observe(_stacks(self._ready[0], shard))
        except Error as error:
            refusal = str(error)
        return pyarrow.table(
            {"observations": pyarrow.array([observations], pyarrow.large_binary()), "refusal": [refusal]}
        )


def calibrate(
    model: Path,
    dataset: "ray.data.Dataset",
    *,
    workers: int | None = None,
    worker_device: str | None = None,
    worker_cpus: int = 1,
    shard_size: int = 256,
    **options: Any,
) -> Engine:
    """Builds an INT8 engine from a dataset with a column for each input. `options` are those of `octavo.build`.

    Workers observe shards of `shard_size` rows, and this process merges what they saw, so the cache is the one that a
    single process would write. A worker takes one GPU if `worker_device` is "cuda". By default it is that of `device`,
    or "cuda" if the cluster has GPUs. Without `workers`, Ray scales their number.
    """
    if not ray.is_initialized():
        ray.init()
    device = worker_device or options.get("device") or ("cuda" if "GPU" in ray.cluster_resources() else "cpu")
    device = str(device).partition(":")[0]
    if device not in ("cpu", "cuda"):
        raise Error(f"worker_device must be 'cpu' or 'cuda', not {device!r}")
    if most := options.pop("max_samples", None):
        dataset = dataset.limit(most)

    def observations() -> Iterator[bytes]:
        # The workers need share no files with this process.
        floats = ray.put(build(model, device="cpu", log=lambda _: None).serialize())
        shards = dataset.map_batches(
            _ShardObserver,
            fn_constructor_args=([floats], device),
            batch_size=shard_size,
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=worker_cpus,
            num_gpus=int(device == "cuda"),
        )
        for shard in shards.iter_rows():
            if shard["refusal"]:
                raise Error(f"in a shard of the dataset: {shard['refusal']}")
            yield shard["observations"]

    return build(model, "int8", observations=observations(), **options)


class Runner:
    """An engine for `Dataset.map_batches` or Ray Serve. It replaces the inputs' columns with the outputs'.

    `engine` is an Engine, its bytes, or a path that every worker can read.
    """

    def __init__(self, engine: Engine | bytes | Path, device: str | None = None) -> None:
        self.engine = _on_this_worker(engine, device)
        first = self.engine.inputs[0]
        fixed = first.shape[0] if first.shape else None
        ranges = [profile[first.name] for profile in self.engine.profiles]
        widest = max(ranges, key=lambda corners: corners[2][0], default=[[fixed]] * 3)
        self._least_rows, self._most_rows = widest[0][0] or 1, widest[2][0]

    def __call__(self, batch: Columns) -> dict[str, Any]:
        used = _input_columns(self.engine, batch).values()
        parts = [self._run(inputs) for inputs in _stacks(self.engine, batch, self._most_rows)]
        outputs = {info.name: _joined([part[info.name] for part in parts]) for info in self.engine.outputs}
        return {name: values for name, values in batch.items() if name not in used} | outputs

    def _run(self, inputs: Columns) -> dict[str, Any]:
        rows = len(next(iter(inputs.values())))
        if rows < self._least_rows:
            inputs = {name: np.resize(x, (self._least_rows, *x.shape[1:])) for name, x in inputs.items()}
        outputs = self.engine.run(inputs)
        for name, values in outputs.items():
            if values.shape[:1] != (max(rows, self._least_rows),):
                raise Error(f"the output '{name}' has no row for each sample; call `Runner.engine` from your own class")
        return {name: values[:rows] for name, values in outputs.items()}


def _joined(parts: list[Any]) -> Any:
    if len({part.shape[1:] for part in parts}) != 1:
        return [row for part in parts for row in part]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
