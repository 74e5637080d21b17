"""Ticks on absolute deadlines, so that lateness never accumulates."""


class Schedule:
    """Time is cut into slots of one bus period, and a tick lasts one or more of them.

    A late tick gives up its slot and is counted. It is never made up for.
    """

    def __init__(self, slot_ns: int) -> None:
        self.slot_ns = self.period_ns = slot_ns
        self.slot = 0  # the number of the one in which the present tick starts
        self.missed = self.missed_ns = 0
        self._zero_ns: int | None = None

    @property
    def start_ns(self) -> int:
        return (self._zero_ns or 0) + self.slot * self.slot_ns

    def left_ns(self, now_ns: int) -> int:
        """Until the next tick is due."""
        return self.start_ns + self.period_ns - now_ns

    def aim(self, now_ns: int, slots: int = 1, grace_ns: int = 0) -> int:
        """Choose the next tick's slot, so many after the last, and return its time. One that
        began less than `grace_ns` ago is still taken.
        """
        self.period_ns = slots * self.slot_ns
        if self._zero_ns is None:
            self._zero_ns = now_ns
            return now_ns
        self.slot += slots
        if now_ns > (last_chance_ns := self.start_ns + grace_ns):
            self._skip(-((last_chance_ns - now_ns) // self.period_ns))
        return self.start_ns

    def begin(self, now_ns: int) -> None:
        """Woken late, a tick takes the nearest slot: the next one is half a period away or more."""
        late_ns, period_ns = now_ns - self.start_ns, self.period_ns
        if 2 * late_ns >= period_ns:
            self._skip((late_ns + period_ns // 2) // period_ns)

    def _skip(self, ticks: int) -> None:
        self.slot += ticks * self.period_ns // self.slot_ns
        self.missed += ticks
        self.missed_ns += ticks * self.period_ns
