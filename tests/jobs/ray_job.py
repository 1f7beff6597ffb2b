"""A trainer hands its weights to an engine, as Ray actors started by the recipe in docs/ci.md."""

import os
import re
import sys
from pathlib import Path

# This keeps Ray on loopback. Unless it finds that file, it asks the clouds' metadata servers.
home = Path(sys.argv[1])
(home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.update(
    HOME=str(home), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"
)

import ray  # noqa: E402


class Worker:
    def __init__(self, seed):
        import torch
        import torch_npu  # noqa: F401

        torch.manual_seed(seed)
        self.model, self.inputs = torch.nn.Linear(4, 2).npu(), torch.ones(4).npu()
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1)
        self.pickler = torch.multiprocessing.reducer.ForkingPickler

    def step(self):
        self.model(self.inputs).square().sum().backward()
        self.optimizer.step()
        return bytes(self.pickler.dumps(self.model.state_dict()))

    def update(self, message):
        self.model.load_state_dict(self.pickler.loads(message))

    def answer(self):
        return self.model(self.inputs).tolist()

    def patches(self):
        import npu_compat

        return [name for name, it in npu_compat.status().items() if it.state == "active"]


manual = (Path(__file__).parents[2] / "docs/ci.md").read_text(encoding="utf-8")
exec(re.search(r"### Ray\n.*?```python\n(.*?)```", manual, re.DOTALL)[1])
trainer, engine = (ray.remote(Worker).remote(seed) for seed in range(2))
for _ in range(2):
    message = ray.get(trainer.step.remote())
    expected = ray.get(trainer.answer.remote())
    assert ray.get(engine.answer.remote()) != expected
    ray.get(engine.update.remote(message))
    assert ray.get(engine.answer.remote()) == expected
print(f"the engine has {ray.get(engine.patches.remote())} on, and follows the trainer")
