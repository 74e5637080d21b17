"""How late a tick starts here, and how long a network takes at the control rate."""

import shlex

import numpy as np

from reflexarc.robot.doctor.finding import Finding, Status
from reflexarc.runtime.clock import NS_PER_MS, NS_PER_S, Clock
from reflexarc.runtime.policy.pipeline import Pipeline

_JITTER_NS, _INFER_NS = 3 * NS_PER_S, NS_PER_S
_BUSIEST = "ps -eo pcpu,cls,rtprio,comm --sort=-pcpu | head"


def jitter(clock: Clock, period_ns: int) -> Finding:
    due_ns, late_ns = clock.now_ns(), []
    end_ns = due_ns + _JITTER_NS
    while due_ns < end_ns:
        clock.sleep_until(due_ns := due_ns + period_ns)
        late_ns.append(clock.now_ns() - due_ns)
        due_ns += late_ns[-1] // period_ns * period_ns  # missed slots are skipped, as in the loop
    usual, worst = np.percentile(late_ns, 99), max(late_ns)
    text = (
        f"at {NS_PER_S / period_ns:.4g} Hz a tick starts {_ms(usual)} late at p99, and "
        f"{_ms(worst)} at worst"
    )
    if usual < period_ns / 10 and worst < period_ns / 2:
        return Finding("jitter", "ok", text)
    advice = "Mend the warnings above, set timing.core and keep_awake, and see what else runs:"
    status: Status = "failed" if usual > period_ns / 2 else "warning"
    return Finding("jitter", status, f"{text}. {advice}", _BUSIEST)


def inference(clock: Clock, pipeline: Pipeline) -> Finding:
    policy, times_ns, end_ns = pipeline.policy, [], clock.now_ns() + _INFER_NS
    while clock.now_ns() < end_ns:
        clock.sleep_until(clock.now_ns() + min(policy.period_ns, 20 * NS_PER_MS))  # caches cool
        began_ns = clock.now_ns()
        pipeline.network.run()
        times_ns.append(clock.now_ns() - began_ns)
    usual = float(np.median(times_ns))
    share = usual / (policy.period_ns * policy.chunk.renew_after)
    text = f"{_ms(usual)}, {share:.0%} of the time between two; {_ms(max(times_ns))} at worst"
    if share < 0.5:
        return Finding("inference", "ok", text)
    paths = shlex.quote(str(policy.path)), shlex.quote(str(pipeline.robot.path))
    fix = "reflexarc policy quantize {} --robot {} -o int8 --recipe dynamic".format(*paths)
    advice = "Use a smaller network, or try integers:"
    return Finding("inference", "failed" if share > 0.9 else "warning", f"{text}. {advice}", fix)


def _ms(duration_ns: float) -> str:
    return f"{duration_ns / NS_PER_MS:.2f} ms"
