"""Serves an engine of one input over HTTP with Ray Serve, which joins requests that come together into a batch.

python examples/ray_serve.py m.engine
curl --data-binary @sample.npy http://127.0.0.1:8000
"""

import asyncio
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import octavo
import octavo.ray


@serve.deployment(max_ongoing_requests=64)
class Model:
    def __init__(self, engine: bytes) -> None:
        self.runner = octavo.ray.Runner(engine)

    async def __call__(self, request: Request) -> JSONResponse:
        try:
            sample = np.load(io.BytesIO(await request.body()))
        except (ValueError, EOFError):
            return JSONResponse({"error": "send one sample as a .npy file"}, 400)
        answer = await self.answers(sample)
        return JSONResponse(answer, 400 if "error" in answer else 200)

    @serve.batch(max_batch_size=32, batch_wait_timeout_s=0.005)
    async def answers(self, samples: list[np.ndarray]) -> list[dict[str, Any]]:
        # The engine lets go of the interpreter, so the next batch gathers meanwhile.
        return await asyncio.to_thread(self.run, samples)

    def run(self, samples: list[np.ndarray]) -> list[dict[str, Any]]:
        try:
            outputs = self.runner({"sample": np.stack(samples)})
        except (octavo.Error, TypeError, ValueError) as error:
            # Samples of other sizes, or a bad one, must not fail the rest.
            return [self.run([sample])[0] for sample in samples] if len(samples) > 1 else [{"error": str(error)}]
        rows = range(len(samples))
        return [{"outputs": {name: y[row].tolist() for name, y in outputs.items()}, "batch": len(rows)} for row in rows]


def application(engine: Path) -> serve.Application:
    gpus = 1 if "GPU" in ray.cluster_resources() else 0
    return Model.options(ray_actor_options={"num_gpus": gpus}).bind(engine.read_bytes())


if __name__ == "__main__":
    ray.init()
    serve.run(application(Path(sys.argv[1])), blocking=True)
