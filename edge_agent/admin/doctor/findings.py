"""What the doctor has to say."""

from collections import Counter
from typing import Literal

import msgspec

Verdict = Literal["pass", "warn", "fail"]


class Finding(msgspec.Struct, frozen=True):
    verdict: Verdict  # `warn` is worth a look, or could not be judged
    check: str
    subject: str
    text: str  # with a remedy, unless it passed


class DoctorReport(msgspec.Struct, frozen=True):
    site: str
    time: str
    listened_s: float
    passed: bool
    findings: list[Finding]

    def describe(self) -> str:
        width = max(len(finding.subject) for finding in self.findings if len(finding.subject) <= 16)
        lines = [f"{self.site} at {self.time}, after listening for {self.listened_s:g} s"]
        lines += [f"{f.verdict.upper()}  {f.check:11} {f.subject:{width}}  {f.text}" for f in self.findings]
        counts = Counter(finding.verdict for finding in self.findings)
        tally = f"{counts['pass']} passed, {counts['warn']} to look at, {counts['fail']} failed"
        lines.append(f"{'PASS' if self.passed else 'FAIL'}: {tally}")
        # Findings may quote what came over the wire, which must not steer the terminal.
        return "\n".join("".join(letter if letter.isprintable() else "?" for letter in line) for line in lines)
