"""Times the block search, the derivation of waits and the timeline on Carina's own streams, and the HTML report.

python benchmarks/timeline.py ACCELERATOR MODEL...
"""

import sys
import time
from collections import Counter

import carina
from carina.program.commands import Job, Wait
from carina.program.sync import synchronise
from carina.report.html import render_html
from carina.simulator.timeline import play


def main(accelerator: str, paths: list[str]) -> None:
    seconds: dict[str, float] = {}
    counts: Counter[str] = Counter()

    def note(name: str, count: int, since: float) -> float:
        now = time.process_time()
        seconds[name], counts[name] = seconds.get(name, 0) + now - since, counts[name] + count
        return now

    for path in paths:
        compiled = carina.compile(path, accelerator, verify=False)
        target, report = compiled.compilation.target, compiled.report
        for stream in (stream for levels in compiled.compilation.subgraphs for stream in levels.streams):
            work = [command for command in stream.commands if not isinstance(command, Wait)]
            jobs = [command for command in work if isinstance(command, Job)]
            now = time.process_time()
            for job in jobs:
                target.npu.best_block(job, target.system)
            now = note("block search, per job", len(jobs), now)
            synchronise(work, target.npu)
            now = note("waits, per command", len(work), now)
            play(stream, target)
            note("timeline, per command", len(work), now)
        now = time.process_time()
        render_html(report)
        note("HTML report, per model", 1, now)
    for name, total in seconds.items():
        print(f"{name:<24}{1e6 * total / max(1, counts[name]):10,.1f} us")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
