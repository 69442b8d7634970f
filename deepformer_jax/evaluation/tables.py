"""The report's tables, as strings that are independent of the output format."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from deepformer_jax.datasets.targets import CLEAN
from deepformer_jax.evaluation.methods import FULL, get_baseline_name

Row = Mapping[str, Any]
Columns = Mapping[str, Callable[[Row], str]]

LOSS_NAMES = {"mix": "L1 + MS-SSIM", "ms_ssim": "MS-SSIM", "l1": "L1"}


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def create_tables(metrics: Mapping[str, Any]) -> list[Table]:
    """Return every table that has rows."""
    results = metrics["results"]
    target = metrics["target"]
    scored_rows = [row for row in results if row["method"] != target]
    tables = [
        _create_clean_table([row for row in results if "clean_ssim" in row]),
        _create_target_table(results, target),
        _create_fully_sampled_table([row for row in results if "own_ssim" in row]),
        _create_network_table([row for row in results if row["run"]], metrics["runs"], target),
        _create_anatomy_table(scored_rows, "ssim", 3),
        _create_anatomy_table(scored_rows, "psnr", 1),
        _create_phantom_table(metrics["phantoms"]),
    ]
    return [table for table in tables if table.rows]


def _create_clean_table(results: Iterable[Row]) -> Table:
    return _create_table(
        "Image quality: against the clean image",
        "The clean image is the same phantom without aberration, clutter or noise, focused on "
        "every pixel both ways. Each method first gets the depth gain that matches it best. "
        "Mean ± SD over frames, and the 95% interval of the subjects' means.",
        results,
        _create_similarity_columns("clean_"),
    )


def _create_similarity_columns(prefix: str) -> Columns:
    return {
        "SSIM": _create_mean_sd_formatter(f"{prefix}ssim", 4),
        "SSIM interval": _create_interval_formatter(f"{prefix}ssim", 3),
        "PSNR (dB)": _create_mean_sd_formatter(f"{prefix}psnr", 2),
        "PSNR interval": _create_interval_formatter(f"{prefix}psnr", 1),
    }


def _create_target_table(results: Iterable[Row], target: str) -> Table:
    def label_target_row(format_cell: Callable[[Row], str]) -> Callable[[Row], str]:
        return lambda row: "target" if row["method"] == target else format_cell(row)

    return _create_table(
        f"Likeness to the target, {target}" + " from all transmits" * (target != CLEAN),
        "No gain is fitted. "
        + "The target has clutter and artefacts too, so this is not image quality. "
        * (target != CLEAN)
        + "Mean ± SD over frames, and the 95% interval of the subjects' means. Time is from raw "
        "samples to envelope. The acquisition rate is the most that the speed of sound allows.",
        results,
        {
            **{
                name: label_target_row(cell)
                for name, cell in _create_similarity_columns("").items()
            },
            "Time (ms)": lambda row: f"{1e3 * row['seconds_per_frame']:.0f}",
            "Acquisition (Hz)": lambda row: f"{row['acquisition_hz']:.0f}",
        },
    )


def _create_fully_sampled_table(results: Iterable[Row]) -> Table:
    return _create_table(
        "Table I: each method against its own fully sampled output",
        "This is the paper's comparison. It rewards blur, so the scores against the fixed target "
        f"stand beside it. A network is listed if it also supports {FULL}, or is evaluated "
        "together with a run that was trained on them with the same settings.",
        [row for row in results if row["input"] != str(FULL)],
        {
            "SSIM, own": _create_mean_sd_formatter("own_ssim", 4),
            "PSNR, own (dB)": _create_mean_sd_formatter("own_psnr", 2),
            "SSIM, fixed target": _create_mean_sd_formatter("ssim", 4),
            "PSNR, fixed target (dB)": _create_mean_sd_formatter("psnr", 2),
        },
    )


def _create_network_table(results: Iterable[Row], runs: Mapping[str, Row], target: str) -> Table:
    def format_loss(row: Row) -> str:
        train = runs[row["run"]]["config"]["train"]
        name = LOSS_NAMES.get(train["loss"], train["loss"])
        return name.replace("MS-", "") if train["scales"] == 1 else name

    def format_step(row: Row) -> str:
        run = runs[row["run"]]
        return f"{run['step']} of {run['config']['train']['steps']}"

    return _create_table(
        "Table II: networks by loss and input",
        "Likeness to the target. Each run's checkpoint is its best on validation. "
        "The last column is paired by frame, with its 95% interval over subjects.",
        results,
        {
            "Loss": format_loss,
            "Step": format_step,
            "SSIM": _create_mean_sd_formatter("ssim", 4),
            "PSNR (dB)": _create_mean_sd_formatter("psnr", 2),
            f"SSIM less {get_baseline_name(target)}_multiline's": lambda row: (
                _create_summary_formatter("ssim", 3)(row["lead"]) if "lead" in row else ""
            ),
        },
    )


def _create_anatomy_table(results: list[Row], name: str, digits: int) -> Table:
    def create_formatter(anatomy: str) -> Callable[[Row], str]:
        return lambda row: _create_summary_formatter(name, digits)(row["by_anatomy"][anatomy])

    anatomies = list(results[0]["by_anatomy"])
    return _create_table(
        f"{name.upper()} by anatomy",
        "Likeness to the target: mean ± SD (95% interval over subjects).",
        results if len(anatomies) > 1 else [],
        {anatomy: create_formatter(anatomy) for anatomy in anatomies},
    )


def _create_phantom_table(results: Iterable[Row]) -> Table:
    def create_formatter(name: str, digits: int, scale: float = 1.0) -> Callable[[Row], str]:
        return lambda row: f"{scale * row[name]:.{digits}f}"

    return _create_table(
        "Simulated phantoms",
        "An anechoic cyst in speckle, and the mean of eight points in water, in an ideal medium. "
        "Developed speckle has an SNR of 1.91. Widths are measured on lines of the last "
        "column's spacing. For a network that is the finest that it supports, and a width under "
        "two such steps is not resolved.",
        results,
        {
            "Contrast (dB)": create_formatter("contrast_db", 1),
            "CNR": create_formatter("cnr", 2),
            "gCNR": create_formatter("gcnr", 3),
            "Speckle SNR": create_formatter("speckle_snr", 2),
            "Lateral FWHM (mm)": create_formatter("lateral_fwhm_m", 3, 1e3),
            "Axial FWHM (mm)": create_formatter("axial_fwhm_m", 2, 1e3),
            "Line step (mm)": create_formatter("line_step_m", 3, 1e3),
        },
    )


def _create_table(title: str, note: str, results: Iterable[Row], columns: Columns) -> Table:
    rows = [
        [
            f"{row['method']} ({row['run']})" if row["run"] else row["method"],
            row["input"],
            *(format_cell(row) for format_cell in columns.values()),
        ]
        for row in results
    ]
    return Table(title, note, ["Method", "Input", *columns], rows)


def _create_summary_formatter(name: str, digits: int) -> Callable[[Row], str]:
    format_mean_sd = _create_mean_sd_formatter(name, digits)
    format_interval = _create_interval_formatter(name, digits)
    return lambda row: f"{format_mean_sd(row)} ({format_interval(row)})"


def _create_mean_sd_formatter(name: str, digits: int) -> Callable[[Row], str]:
    def format_cell(row: Row) -> str:
        sd_text = f" ± {row[f'{name}_sd']:.{digits}f}" if row["frames"] > 1 else ""
        return f"{row[name]:.{digits}f}{sd_text}"

    return format_cell


def _create_interval_formatter(name: str, digits: int) -> Callable[[Row], str]:
    def format_cell(row: Row) -> str:
        bounds = row[f"{name}_ci"]
        return " to ".join(f"{bound:.{digits}f}" for bound in bounds) if bounds else "one subject"

    return format_cell
