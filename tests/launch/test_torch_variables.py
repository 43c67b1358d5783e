"""Ranks are described as torchrun describes them."""

from jobs import ROUNDEL_RUN, sorted_lines

SHOW = """
    import socket, subprocess
    comm, env = roundel.world(), os.environ
    address = env["MASTER_ADDR"], int(env["MASTER_PORT"])
    assert comm.objects.allgather(address) == [address] * 2
    server = comm.rank or socket.create_server(address)
    comm.barrier()
    socket.create_connection(address).close()
    child = [sys.executable, "-W", "error", "-c", "import roundel; print(roundel.world().size)"]
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE"
    print(*map(env.get, names), int(subprocess.check_output(child)), address[1] == 1)
    comm.barrier()
"""
OUTER = {
    "RANK": "3",
    "WORLD_SIZE": "4",
    "LOCAL_WORLD_SIZE": "4",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "1",
    "TORCHELASTIC_RUN_ID": "outer",
    "TORCHELASTIC_USE_AGENT_STORE": "True",
}


def test_ranks_can_meet_at_the_master_and_their_children_are_alone(jobs):
    for env in ({}, OUTER):
        done = jobs.run(*ROUNDEL_RUN, "-n", 2, jobs.script(SHOW), env=env)
        assert sorted_lines(done) == ["0 0 2 2 None 1 False", "1 1 2 2 None 1 False"]


def test_a_port_that_the_user_has_chosen_stays(jobs):
    app = jobs.script("print(os.environ['MASTER_ADDR'], os.environ['MASTER_PORT'])")
    done = jobs.run(*ROUNDEL_RUN, "-n", 1, app, env={"MASTER_PORT": "29876"})
    assert sorted_lines(done) == ["127.0.0.1 29876"]
