"""Architectures by name."""

import flax.linen as nn

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.plugins import CUSTOM, load_plugin
from deepformer_jax.models.architecture import Architecture, ModuleArchitecture
from deepformer_jax.models.beamspace import BeamspaceArchitecture
from deepformer_jax.models.declutter import DeclutterArchitecture
from deepformer_jax.models.quicknat import QuickNATArchitecture

ARCHITECTURES: dict[str, Architecture] = {
    "quicknat": QuickNATArchitecture(),
    "beamspace": BeamspaceArchitecture(),
    "declutter": DeclutterArchitecture(),
}

Network = nn.Module | Architecture


def resolve_architecture(name: str, network: Network | None = None) -> Architecture:
    """Return the architecture called `name`, which for `CUSTOM` is the user's `network`."""
    require_type("network", network, nn.Module, Architecture, optional=True)
    if name != CUSTOM or network is None:
        network = ARCHITECTURES.get(name) or load_plugin("network", name, ARCHITECTURES)
    return network if isinstance(network, Architecture) else ModuleArchitecture(network)
