project('roundel', default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'])

if host_machine.system() != 'linux'
  error('Roundel runs only on Linux, so on macOS or Windows install it in a Linux container, a virtual machine or WSL 2.')
endif
add_languages('c', native: false)

python = import('python').find_installation(pure: false)
numpy_headers = run_command(
  python, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

compiler = meson.get_compiler('c')
# The engine's files call each other once per message, so they are optimised as one.
link_time = compiler.has_link_argument('-flto=auto') ? ['-flto=auto'] : []
# Clearing a request with `rep stos` would take as long as the rest of a short call's binding.
short_calls = compiler.get_supported_arguments(
  '-fno-plt', '-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign',
  '-mmemcpy-strategy=vector_loop:512:noalign,libcall:-1:noalign',
)

engine = 'src/roundel/engine'
python.extension_module(
  '_native',
  [
    engine / 'binding/allocator.c',
    engine / 'binding/arrays.c',
    engine / 'binding/bare_arrays.c',
    engine / 'binding/boxes.c',
    engine / 'binding/collective.c',
    engine / 'binding/context_type.c',
    engine / 'binding/cuts.c',
    engine / 'binding/datatype_type.c',
    engine / 'binding/dlpack.c',
    engine / 'binding/engine_type.c',
    engine / 'binding/entry_type.c',
    engine / 'binding/forms.c',
    engine / 'binding/folds.c',
    engine / 'binding/gloo_type.c',
    engine / 'binding/layout_type.c',
    engine / 'binding/mending.c',
    engine / 'binding/message.c',
    engine / 'binding/module.c',
    engine / 'binding/mpi4py.c',
    engine / 'binding/outputs.c',
    engine / 'binding/overlap.c',
    engine / 'binding/plan_type.c',
    engine / 'binding/raw_memory.c',
    engine / 'binding/recipe_type.c',
    engine / 'binding/relay.c',
    engine / 'binding/request_end.c',
    engine / 'binding/request_functions.c',
    engine / 'binding/request_run.c',
    engine / 'binding/request_type.c',
    engine / 'binding/route_type.c',
    engine / 'binding/shuffle.c',
    engine / 'binding/specs.c',
    engine / 'binding/tensors.c',
    engine / 'binding/threads.c',
    engine / 'binding/typemap_type.c',
    engine / 'binding/values.c',
    engine / 'binding/waiting.c',
    engine / 'core/background.c',
    engine / 'core/backoff.c',
    engine / 'core/bind.c',
    engine / 'core/bundles.c',
    engine / 'core/callbacks.c',
    engine / 'core/cards.c',
    engine / 'core/context.c',
    engine / 'core/dispatch.c',
    engine / 'core/doorbell.c',
    engine / 'core/engine.c',
    engine / 'core/faults.c',
    engine / 'core/link.c',
    engine / 'core/lock.c',
    engine / 'core/matching.c',
    engine / 'core/operation.c',
    engine / 'core/peers.c',
    engine / 'core/point_to_point.c',
    engine / 'core/program.c',
    engine / 'core/progress.c',
    engine / 'core/ready.c',
    engine / 'core/receive.c',
    engine / 'core/send.c',
    engine / 'core/signatures.c',
    engine / 'core/table.c',
    engine / 'core/tasks.c',
    engine / 'core/unexpected.c',
    engine / 'core/wait.c',
    engine / 'core/watchdog.c',
    engine / 'memory/cursor.c',
    engine / 'memory/grouping.c',
    engine / 'memory/halves.c',
    engine / 'memory/kernels.c',
    engine / 'memory/layout.c',
    engine / 'memory/overlap.c',
    engine / 'memory/strided.c',
    engine / 'os/linux.c',
    engine / 'routes/gloo/route.c',
    engine / 'routes/mpi/calls.c',
    engine / 'routes/mpi/packets.c',
    engine / 'routes/mpi/route.c',
    engine / 'routes/mpi/transfers.c',
    engine / 'routes/shm/fill.c',
    engine / 'routes/shm/mapping.c',
    engine / 'routes/shm/multicast.c',
    engine / 'routes/shm/packets.c',
    engine / 'routes/shm/publish.c',
    engine / 'routes/shm/pull.c',
    engine / 'routes/shm/records.c',
    engine / 'routes/shm/route.c',
    engine / 'routes/shm/trials.c',
  ],
  c_args: ['-isystem', numpy_headers, link_time, short_calls],
  link_args: [link_time, short_calls],
  dependencies: dependency('threads'),
  subdir: 'roundel/engine',
  install: true,
)

python_files = run_command(
  python, '-c', '''
from pathlib import Path
for path in sorted(Path("src").rglob("*")):
    if path.suffix in (".py", ".pyi", ".typed"):
        print(path.relative_to("src"))
''',
  check: true,
).stdout().split()
fs = import('fs')
foreach path : python_files
  python.install_sources('src' / path, subdir: fs.parent(path))
endforeach
