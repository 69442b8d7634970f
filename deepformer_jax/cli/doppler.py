"""The command that images flow."""

from pathlib import Path
from typing import Literal

import deepformer_jax as api
from deepformer_jax.cli.console import console, show_progress_bars
from deepformer_jax.cli.imaging import ImagingOptions


def doppler(
    file: Path,
    /,
    *,
    out: Path,
    prf_hz: float | None = None,
    mode: Literal["velocity", "power"] = "velocity",
    ensemble_size: int | None = None,
    ensemble_step: int | None = None,
    clutter_filter: Literal["polynomial", "svd", "none"] = "polynomial",
    clutter_order: int | None = None,
    averaging: float = 2.0,
    power_range: float = 15.0,
    min_coherence: float = 0.5,
    max_velocity: float | None = None,
    model: str | None = None,
    fps: float = 20.0,
    imaging_options: ImagingOptions | None = None,
) -> None:
    """Make colour or power Doppler images from a recording's frames.

    Args:
        file: A recording in any format that inspect takes.
        out: A .png, .gif or .mp4 file, or a .npz or .mat file for the numbers.
        prf_hz: The pulse repetition frequency; with compounding, the frame rate. Default: the
            file's.
        mode: What a picture shows in colour over the B-mode.
        ensemble_size: The frames in an estimate. Default: a burst, or else up to 32.
        ensemble_step: The frames from one ensemble's start to the next. Default: its size.
        clutter_filter: How to remove the tissue's echoes.
        clutter_order: The polynomial's degree, by default 1, or 0 for under 8 frames. Or the
            singular components to remove, by default a tenth of them.
        averaging: The half width of the window that averages the estimate, in wavelengths.
        power_range: Colour only the pixels within this many dB of the peak power.
        min_coherence: Show velocity only where the coherence, 0 to 1, is at least this.
        max_velocity: The end of the colour scale, in m/s. Default: the Nyquist velocity.
        model: declutter, builtin or a trained run, in place of a method.
        fps: The playback rate, in frames per second.
    """
    from deepformer_jax.imaging.output import check_destination
    from deepformer_jax.imaging.output.doppler import SUFFIXES

    imaging_options = imaging_options or ImagingOptions()
    imaging_options.protect_map_file(out)
    check_destination(out, [file], SUFFIXES)
    with show_progress_bars() as progress:
        stream = api.DopplerStream(
            imaging_options.open_recording(file),
            prf_hz=prf_hz,
            ensemble_size=ensemble_size,
            ensemble_step=ensemble_step,
            clutter_filter=clutter_filter,
            clutter_order=clutter_order,
            averaging_wavelengths=averaging,
            progress=progress,
            **imaging_options.create_api_options(model),
        )
        console.print(
            f"{len(stream)} × {stream.ensemble_size} frames at {stream.prf_hz:g} Hz; "
            f"velocities alias beyond ±{stream.nyquist_velocity_m_s:.3g} m/s"
        )
        api.save_doppler(
            stream,
            out,
            mode=mode,
            power_range_db=power_range,
            min_coherence=min_coherence,
            max_velocity_m_s=max_velocity,
            frames_per_s=fps,
        )
    print(f"Wrote {out}")
