"""Comparisons and rates as the CLI, the API and the report give them."""

from dataclasses import asdict
from typing import Any

import msgspec

from envhub.comparisons.caveats import notes_of, warnings_of
from envhub.comparisons.cohorts import Leaderboard
from envhub.comparisons.comparing import Comparison, Contrast, Entry
from envhub.comparisons.gate import Refusal, setup_of
from envhub.comparisons.rates import at_each_k, rates_of
from envhub.runs.models import Run

Document = dict[str, Any]


def describe(result: Comparison | Refusal) -> Document:
    """The figures at the top are the first run minus the second. `pairs` has them for every two runs."""
    if isinstance(result, Refusal):
        return {"comparable": False, "mismatches": [asdict(mismatch) for mismatch in result.mismatches]}
    pairs = [_contrast(contrast) for contrast in result.contrasts]
    names = [tally.run.name for tally in result.pairing.tallies]
    return {
        "comparable": True,
        "shared_tasks": result.pairing.shared,
        "runs": [_entry(entry, result.score) for entry in result.entries],
        **{key: value for pair in pairs[:1] for key, value in pair.items() if key not in ("a", "b")},
        "score": result.score,
        "setup": setup_of(result.entries[0].run),
        "pairs": pairs,
        "left_out": [
            {
                "task_id": entry.task_id or None,
                "tasks": entry.count,
                "reason": entry.reason,
                "runs": [names[at] for at in entry.runs],
            }
            for entry in result.pairing.left_out
        ],
        "warnings": warnings_of(result),
        "notes": notes_of(result),
    }


def describe_leaderboard(board: Leaderboard) -> Document:
    comparison = board.comparison
    return {
        "tasks_of": board.anchor.name,
        "shared_tasks": comparison.pairing.shared if comparison else 0,
        "runs": [_entry(entry, comparison.score) for entry in comparison.ranked] if comparison else [],
        "pairs": [_contrast(contrast) for contrast in comparison.contrasts] if comparison else [],
        "unranked": [{"name": run.name, "reason": reason} for run, reason in board.unranked],
        "warnings": warnings_of(comparison) if comparison else [],
    }


def describe_rates(run: Run) -> Document:
    return msgspec.to_builtins(rates_of(run))


def _entry(entry: Entry, score: str) -> Document:
    counted = ("episodes", "errors", "ungraded", "unfinished", "missing", "reviewed", "rank")
    return {
        "name": entry.run.name,
        "pass_rate": entry.rate.value,
        "interval": [entry.rate.low, entry.rate.high],
        "url": entry.run.get_absolute_url(),
        "model": entry.run.model or None,
        "sampling": entry.run.sampling,
        "error_bounds": [entry.rate.value, entry.best_case],
        **{name: getattr(entry, name) for name in counted},
        "tied_with": [other.run.name for other in entry.ties],
        "cost_per_episode": entry.cost,
        "pass_at_k": msgspec.to_builtins(at_each_k(entry.tasks, score)),
    }


def _contrast(contrast: Contrast) -> Document:
    gap = contrast.difference
    return {
        "a": contrast.first.run.name,
        "b": contrast.second.run.name,
        "difference": gap.value,
        "interval": [gap.low, gap.high],
        "p_value": gap.p_value,
        "holm_p_value": contrast.adjusted,
        "test": gap.test,
        "outcome": contrast.outcome,
        "detectable_difference": gap.detectable,
        "error_bounds": list(contrast.bounds),
        "tasks_ahead": [gap.first_ahead, gap.second_ahead],
        "sentence": contrast.sentence,
    }
