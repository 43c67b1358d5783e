"""A stand-in for `mpi4py.MPI`, which needs no MPI."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from .compat.mpi4py import environment as _environment
from .compat.mpi4py import internals as _internals
from .compat.mpi4py.base.constants import *
from .compat.mpi4py.base.errors import (
    Add_error_class,
    Add_error_code,
    Add_error_string,
    Get_error_class,
    Get_error_string,
    Remove_error_class,
    Remove_error_code,
    Remove_error_string,
)
from .compat.mpi4py.base.errors import Error as _Error
from .compat.mpi4py.base.info import INFO_ENV, INFO_NULL, Info
from .compat.mpi4py.base.unsupported import (
    FILE_NULL,
    SESSION_NULL,
    Close_port,
    File,
    Lookup_name,
    Open_port,
    Publish_name,
    Register_datarep,
    Session,
    Unpublish_name,
)
from .compat.mpi4py.collectives.ops import (
    BAND,
    BOR,
    BXOR,
    LAND,
    LOR,
    LXOR,
    MAX,
    MAXLOC,
    MIN,
    MINLOC,
    NO_OP,
    OP_NULL,
    PROD,
    REPLACE,
    SUM,
    Op,
)
from .compat.mpi4py.communicators.comms import (
    COMM_NULL,
    COMM_SELF,
    COMM_WORLD,
    Comm,
    Intercomm,
    Intracomm,
)
from .compat.mpi4py.communicators.topologies import Cartcomm, Distgraphcomm, Graphcomm, Topocomm
from .compat.mpi4py.datatypes import named as _named
from .compat.mpi4py.datatypes.buffers import (
    Aint_add,
    Aint_diff,
    Alloc_mem,
    Free_mem,
    Get_address,
    buffer,
)
from .compat.mpi4py.datatypes.datatype import BY_CODE as _BY_CODE
from .compat.mpi4py.datatypes.datatype import DATATYPE_NULL, Datatype
from .compat.mpi4py.datatypes.datatype import create as _datatype_create
from .compat.mpi4py.datatypes.memory import (
    BOTTOM,
    BUFFER_AUTOMATIC,
    IN_PLACE,
    BottomType,
    BufferAutomaticType,
    InPlaceType,
)
from .compat.mpi4py.datatypes.named import *
from .compat.mpi4py.environment import (
    Attach_buffer,
    Detach_buffer,
    Finalize,
    Flush_buffer,
    Get_abi_fortran_info,
    Get_abi_info,
    Get_abi_version,
    Get_hw_resource_info,
    Get_library_version,
    Get_processor_name,
    Get_version,
    Iflush_buffer,
    Init,
    Init_thread,
    Is_finalized,
    Is_initialized,
    Is_thread_main,
    Pcontrol,
    Query_thread,
    Wtick,
    Wtime,
    get_vendor,
)
from .compat.mpi4py.groups.comm_base import (
    ERRHANDLER_NULL,
    ERRORS_ABORT,
    ERRORS_ARE_FATAL,
    ERRORS_RETURN,
    Errhandler,
)
from .compat.mpi4py.groups.graphs import Compute_dims
from .compat.mpi4py.groups.group import GROUP_EMPTY, GROUP_NULL, Group
from .compat.mpi4py.messages.matched import MESSAGE_NO_PROC, MESSAGE_NULL, Message
from .compat.mpi4py.messages.pickling import Pickle, pickle
from .compat.mpi4py.messages.requests import REQUEST_NULL, Grequest, Prequest, Request
from .compat.mpi4py.messages.status import Status
from .compat.mpi4py.windows.win import WIN_NULL, Win

Exception = _Error
memory = buffer

_typedict = _BY_CODE
_typedict_c = _named.BY_C_CODE
_typedict_f = _named.BY_FORTRAN_CODE
_typecode = _internals.typecode
_typealign = _internals.typealign
_datatype_decode = _internals.datatype_decode
_comm_lock = _internals.comm_lock
_comm_lock_table = _internals.comm_lock_table
_handleof = _internals.handleof
_addressof = _internals.addressof
_sizeof = _internals.sizeof
_set_abort_status = _internals.set_abort_status

# Pickles and tracebacks then name a class by its public home.
for _value in list(globals().values()):
    if isinstance(_value, type):
        _value.__module__ = __name__

_environment.start()
