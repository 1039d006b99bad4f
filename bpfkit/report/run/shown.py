"""A run as the Python API hands it out: it shows itself in a notebook."""

import shlex

from bpfkit.common.format import MISSING, format_milliseconds, format_number
from bpfkit.host.conditions.kinds import quantities
from bpfkit.records.run import Row, Run
from bpfkit.records.withheld import by_reason
from bpfkit.report.sweep.targets import REACHED, TIME, format_metric, outcome_of, target_of
from bpfkit.ui import notebook
from bpfkit.ui.table import Table, cell, text_columns


class ShownRun(Run):
    @property
    def rows(self) -> list[Row]:
        """Its one row of results.csv, in the form of a sweep's rows."""
        return [self.row()]

    def _repr_html_(self) -> str:
        facts = [[label, text] for label, text in self._facts().items() if text != MISSING]
        table = Table(f"Run {self.id}", text_columns("", ""), facts)
        reasons = [f"Not valid: {reason}" for reason in self.result.get("reasons", [])]
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        withheld = [f"Withheld ({figures}): {why}" for figures, why in by_reason(self.withheld)]
        return notebook.output(None, [*reasons, *withheld, *warnings], [table], [])

    def _facts(self) -> dict[str, str]:
        row = self.row()
        facts = {
            "command": shlex.join(self.record["job"]["command"]),
            "state": row["state"],
            "valid": {True: "yes", False: "NO", None: MISSING}[self.valid],
            "hosts": ", ".join(host["name"] for host in self.hosts),
            "emulated": str(self.emulated or MISSING),
            **{quantity.title: cell(row[quantity.field], quantity.unit.format) for quantity in quantities()},
            "mean step": cell(self.mean_step_ms, format_milliseconds),
            "median step": cell(self.step_ms, format_milliseconds),
            "samples/s": cell(row["samples_per_s"]),
        }
        if target := target_of(self):
            outcome = outcome_of(row) or MISSING
            facts[str(target)] = f"reached in {format_number(row[TIME])} s" if outcome == REACHED else outcome
        for name, metric in self.result.get("metrics", {}).items():
            facts[f"last {name}"] = format_metric(float(metric["last"]))
        return facts | {"folder": str(self.path)}
