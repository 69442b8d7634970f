"""MATLAB file writer. A dict is a struct, a list of dicts a struct array, and a tuple a cell."""

import h5py
import numpy as np
import scipy.io


def save_variables(path, variables, version="7"):
    if version == "7.3":
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_group("#refs#")
            for name, value in variables.items():
                _write_v73(file, name, value)
    else:
        scipy.io.savemat(path, _convert_for_scipy(variables), do_compression=version == "7")
    return path


def _is_struct_array(value):
    return isinstance(value, list) and isinstance(value[0], dict)


def _convert_to_matrix(value):
    return np.atleast_2d(value if isinstance(value, np.ndarray) else np.array(value, float))


def _convert_for_scipy(value):
    if _is_struct_array(value):
        structs = np.empty((1, len(value)), [(field, object) for field in value[0]])
        structs[0] = [tuple(map(_convert_for_scipy, struct.values())) for struct in value]
        return structs
    if isinstance(value, tuple):
        return np.fromiter(map(_convert_for_scipy, value), object)
    if isinstance(value, dict):
        return {name: _convert_for_scipy(member) for name, member in value.items()}
    return value if isinstance(value, str) else _convert_to_matrix(value)


def _write_v73(group, name, value):
    if _is_struct_array(value):
        for field in value[0]:
            _write_references(group, f"{name}/{field}", [struct[field] for struct in value])
    elif isinstance(value, tuple):
        _write_references(group, name, value).attrs["MATLAB_class"] = np.bytes_("cell")
    elif isinstance(value, dict):
        for field, member in value.items():
            _write_v73(group, f"{name}/{field}", member)
    elif isinstance(value, str):
        group[name] = np.array([list(map(ord, value))], np.uint16).T
        group[name].attrs["MATLAB_class"] = np.bytes_("char")
    elif np.iscomplexobj(value):
        group[name] = np.rec.fromarrays([value.real.T, value.imag.T], names="real,imag")
    else:
        group[name] = _convert_to_matrix(value).T


def _write_references(group, name, values):
    reference_group = group.file["#refs#"]
    names = [str(len(reference_group) + index) for index in range(len(values))]
    for reference_name, value in zip(names, values, strict=True):
        _write_v73(reference_group, reference_name, value)
    references = [[reference_group[reference_name].ref] for reference_name in names]
    return group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
