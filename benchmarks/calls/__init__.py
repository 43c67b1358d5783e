"""Single calls on 2 ranks, each beside the mpi4py code that does the same job."""

from . import large, making, own, patterns, stand_in

GROUPS = {
    name: {call.name: call for call in module.CALLS}
    for name, module in (
        ("own", own),
        ("stand-in", stand_in),
        ("making", making),
        ("patterns", patterns),
        ("large", large),
    )
}
