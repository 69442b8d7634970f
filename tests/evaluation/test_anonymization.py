from deepformer_jax.datasets.split import FrameId
from deepformer_jax.evaluation.anonymization import anonymize_frames, redact_paths


def test_labels_become_indices_except_anatomical_terms():
    labels = [("Anna", "Carotid"), ("Bob", "Smith"), ("anna", "smith"), ("unlabelled",) * 2]
    frames = [
        FrameId(subject=subject, anatomy=anatomy, recording=f"{subject}.uff", digest="", frame=0)
        for subject, anatomy in labels
    ]
    assert [
        (frame.subject, frame.anatomy, frame.recording) for frame in anonymize_frames(frames)
    ] == [
        ("subject_0", "carotid", "recording_0"),
        ("subject_1", "anatomy_0", "recording_1"),
        ("subject_0", "anatomy_0", "recording_2"),
        ("unlabelled", "unlabelled", "recording_3"),
    ]


def test_redact_paths_preserves_keys():
    config = {"data": {"path": "/a", "cache_dir": None}, "train": {"start_from": "runs/anna"}}
    assert redact_paths(config) == {
        "data": {"path": "redacted", "cache_dir": None},
        "train": {"start_from": "redacted"},
    }
