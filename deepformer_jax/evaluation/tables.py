"""The report's tables, as strings that are independent of the output format."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from deepformer_jax.datasets.targets import CLEAN
from deepformer_jax.evaluation.methods import FULL, get_baseline_name

Row = Mapping[str, Any]
Cells = dict[str, str]
"""A row's text, by column header."""

LOSS_NAMES = {"mix": "L1 + MS-SSIM", "ms_ssim": "MS-SSIM", "l1": "L1"}
STATISTICS_NOTE = "Mean ± SD over frames, and the 95% interval of the subjects' means."


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def create_tables(metrics: Mapping[str, Any]) -> list[Table]:
    """Return every table that has rows."""
    results, target = metrics["results"], metrics["target"]
    anatomy_rows = [r for r in results if r["method"] != target and len(r["by_anatomy"]) > 1]
    tables = [
        _create_table(
            "Image quality: against the clean image",
            "The clean image is the same phantom without aberration, clutter or noise, focused on "
            "every pixel both ways. Each method first gets the depth gain that matches it best. "
            + STATISTICS_NOTE,
            [row for row in results if "clean_ssim" in row],
            lambda row: _format_similarity_cells(row, "clean_"),
        ),
        _create_table(
            f"Likeness to the target, {target}" + " from all transmits" * (target != CLEAN),
            "No gain is fitted. "
            + "The target has clutter and artefacts too, so this is not image quality. "
            * (target != CLEAN)
            + f"{STATISTICS_NOTE} Time is from raw samples to envelope. The acquisition rate is "
            "the most that the speed of sound allows.",
            results,
            lambda row: _format_target_cells(row, target),
        ),
        _create_table(
            "Table I: each method against its own fully sampled output",
            "This is the paper's comparison. It rewards blur, so the scores against the fixed "
            f"target stand beside it. A network is listed if it also supports {FULL}, or is "
            "evaluated together with a run that was trained on them with the same settings.",
            [row for row in results if "own_ssim" in row and row["input"] != str(FULL)],
            _format_fully_sampled_cells,
        ),
        _create_table(
            "Table II: networks by loss and input",
            "Likeness to the target. Each run's checkpoint is its best on validation. "
            "The last column is paired by frame, with its 95% interval over subjects.",
            [row for row in results if row["run"]],
            lambda row: _format_network_cells(row, metrics["runs"][row["run"]], target),
        ),
        _create_anatomy_table(anatomy_rows, "ssim", 3),
        _create_anatomy_table(anatomy_rows, "psnr", 1),
        _create_table(
            "Simulated phantoms",
            "An anechoic cyst in speckle, and the mean of eight points in water, in an ideal "
            "medium. Developed speckle has an SNR of 1.91. Widths are measured on lines of the "
            "last column's spacing. For a network that is the finest that it supports, and a "
            "width under two such steps is not resolved.",
            metrics["phantoms"],
            _format_phantom_cells,
        ),
    ]
    return [table for table in tables if table.rows]


def _create_anatomy_table(results: Iterable[Row], name: str, digits: int) -> Table:
    return _create_table(
        f"{name.upper()} by anatomy",
        "Likeness to the target: mean ± SD (95% interval over subjects).",
        results,
        lambda row: {key: _format_summary(s, name, digits) for key, s in row["by_anatomy"].items()},
    )


def _create_table(
    title: str, note: str, results: Iterable[Row], format_cells: Callable[[Row], Cells]
) -> Table:
    cells, rows = {}, []
    for row in results:
        cells = format_cells(row)
        label = f"{row['method']} ({row['run']})" if row["run"] else row["method"]
        rows.append([label, row["input"], *cells.values()])
    return Table(title, note, ["Method", "Input", *cells], rows)


def _format_similarity_cells(row: Row, prefix: str = "") -> Cells:
    return {
        "SSIM": _format_mean_sd(row, f"{prefix}ssim", 4),
        "SSIM interval": _format_interval(row, f"{prefix}ssim", 3),
        "PSNR (dB)": _format_mean_sd(row, f"{prefix}psnr", 2),
        "PSNR interval": _format_interval(row, f"{prefix}psnr", 1),
    }


def _format_target_cells(row: Row, target: str) -> Cells:
    cells = _format_similarity_cells(row)
    return {
        **(dict.fromkeys(cells, "target") if row["method"] == target else cells),
        "Time (ms)": f"{1e3 * row['seconds_per_frame']:.0f}",
        "Acquisition (Hz)": f"{row['acquisition_hz']:.0f}",
    }


def _format_fully_sampled_cells(row: Row) -> Cells:
    return {
        "SSIM, own": _format_mean_sd(row, "own_ssim", 4),
        "PSNR, own (dB)": _format_mean_sd(row, "own_psnr", 2),
        "SSIM, fixed target": _format_mean_sd(row, "ssim", 4),
        "PSNR, fixed target (dB)": _format_mean_sd(row, "psnr", 2),
    }


def _format_network_cells(row: Row, run: Row, target: str) -> Cells:
    train = run["config"]["train"]
    loss = LOSS_NAMES.get(train["loss"], train["loss"])
    lead = _format_summary(row["lead"], "ssim", 3) if "lead" in row else ""
    return {
        "Loss": loss.replace("MS-", "") if train["scales"] == 1 else loss,
        "Step": f"{run['step']} of {train['steps']}",
        "SSIM": _format_mean_sd(row, "ssim", 4),
        "PSNR (dB)": _format_mean_sd(row, "psnr", 2),
        f"SSIM less {get_baseline_name(target)}_multiline's": lead,
    }


def _format_phantom_cells(row: Row) -> Cells:
    return {
        "Contrast (dB)": f"{row['contrast_db']:.1f}",
        "CNR": f"{row['cnr']:.2f}",
        "gCNR": f"{row['gcnr']:.3f}",
        "Speckle SNR": f"{row['speckle_snr']:.2f}",
        "Lateral FWHM (mm)": f"{1e3 * row['lateral_fwhm_m']:.3f}",
        "Axial FWHM (mm)": f"{1e3 * row['axial_fwhm_m']:.2f}",
        "Line step (mm)": f"{1e3 * row['line_step_m']:.3f}",
    }


def _format_summary(row: Row, name: str, digits: int) -> str:
    return f"{_format_mean_sd(row, name, digits)} ({_format_interval(row, name, digits)})"


def _format_mean_sd(row: Row, name: str, digits: int) -> str:
    sd_text = f" ± {row[f'{name}_sd']:.{digits}f}" if row["frames"] > 1 else ""
    return f"{row[name]:.{digits}f}{sd_text}"


def _format_interval(row: Row, name: str, digits: int) -> str:
    bounds = row[f"{name}_ci"]
    return " to ".join(f"{bound:.{digits}f}" for bound in bounds) if bounds else "one subject"
