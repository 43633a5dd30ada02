"""The kit's last step: two computers on loopback share, pair, plan, chat, split and bench, as a user would.

The model is generated. Each part is tried even if an earlier one failed.
"""

import json
import sys
import tempfile
import traceback
from pathlib import Path

from tests.support.computers import Computer
from tests.support.random_models import write_random_model

# About 1.6 GB for a GPU, and 30 MB for a rehearsal on the CPU.
GPU_SIZES = {"layers": 24, "width": 2048, "feed_forward": 8192, "vocabulary": 32000}
CPU_SIZES = {"layers": 8, "width": 512, "feed_forward": 1536}
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
DEADLINE_S = 150
TOKENS = 32


class Job:
    def __init__(self, laptop, desk, model, backend):
        self.laptop, self.desk, self.model = laptop, desk, model
        self.device = "CPU" if backend == "cpu" else "CUDA0"
        # Only the desk has a GPU. In a rehearsal, either CPU is a fair choice.
        self.good_choices = {f"desk/{self.device}", *(["local/CPU"] if backend == "cpu" else [])}
        self.events = []

    def run(self, *arguments):
        command = self.laptop.start(*arguments)
        try:
            assert command.finish(DEADLINE_S) == 0, command.stderr
        finally:
            self.events += [each for each in command.events if each["event"] != "text"]
        return command

    def chat(self, *placement):
        """Returns the ids of the devices on which the engine put layers."""
        reply = ("--prompt", "Tell a story.", "--temperature", 0, "--max-tokens", TOKENS)
        chat = self.run("chat", self.model, *placement, *reply)
        assert chat.one("done")["tokens"] == TOKENS and chat.text.strip()
        assert not chat.all("recovering")
        self.events.append({"event": "reply", "text": chat.text})
        return {each["id"] for each in chat.one("loaded")["devices"] if each["layers"]}

    def share_and_pair(self):
        # With no options but the port: the defaults must find the GPU.
        sharing = self.desk.start("share", "--pair", "--port", 0).next("sharing", timeout=DEADLINE_S)
        self.run("pair", f"127.0.0.1:{sharing['port']}", sharing["code"])
        assert f"desk/{self.device}" in [each["id"] for each in self.run("devices").all("device")]

    def plan_automatically(self):
        planned = self.run("plan", self.model).one("plan")["devices"]
        used = {each["id"] for each in planned if each["layers"]}
        assert used and used <= self.good_choices, used

    def chat_automatically(self):
        used = self.chat()
        assert used and used <= self.good_choices, used

    def chat_there(self):
        assert self.chat("--run-on", "desk") == {f"desk/{self.device}"}

    def chat_split(self):
        self.run("eject")
        assert self.chat(*self.split()) == {"local/CPU", f"desk/{self.device}"}

    def bench(self):
        through_the_gate = ("--split", f"desk/{self.device}=1", "--run-on", "local")
        for placement in ((), through_the_gate, self.split()):
            self.run("eject")
            assert self.run("bench", self.model, *placement).one("bench")["tokens_per_s"] > 0

    def split(self):
        return "--split", f"local/CPU=1,desk/{self.device}=7", "--run-on", "local"


PARTS = (
    Job.share_and_pair,
    Job.plan_automatically,
    Job.chat_automatically,
    Job.chat_there,
    Job.chat_split,
    Job.bench,
)


def try_part(job, part):
    job.events, problem = [], ""
    try:
        part(job)
    except Exception:
        problem = traceback.format_exc()
    print(f"{'FAILED' if problem else 'ok'}  {part.__name__.replace('_', ' ')}")
    for event in job.events:
        if event["event"] in ("plan", "bench"):
            print("   ", json.dumps(event))
    print(problem, end="")
    return {"problem": problem, "events": job.events}


def main(backend, report):
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        model = write_random_model(folder / "Mule.gguf", **(CPU_SIZES if backend == "cpu" else GPU_SIZES))
        with (
            Computer("laptop", folder / "laptop", speed=None, environment=NO_GPU) as laptop,
            Computer("desk", folder / "desk", speed=None) as desk,
        ):
            job = Job(laptop, desk, model, backend)
            for part in PARTS:
                results[part.__name__] = try_part(job, part)
                report.write_text(json.dumps(results, indent=1))
                logs = (
                    f"== {each.parent.name}\n{each.read_text()}" for each in folder.glob("*/packtrain.log")
                )
                report.with_name("job-nodes.log").write_text("\n".join(logs))
    return any(each["problem"] for each in results.values())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
