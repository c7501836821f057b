"""A small mpi4py program for the race: buffer halos, a reduction and pickled objects in each step."""

from array import array

from mpi4py import MPI

STEPS = 2000
FACE = 512


def step(world: MPI.Intracomm, number: int, face: "array[float]", halo: "array[float]") -> None:
    left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    face[0] = face[-1] = number + world.rank
    for to, source in (left, right), (right, left):
        world.Sendrecv(face, to, recvbuf=halo, source=source)
        assert halo[0] == halo[-1] == number + source
    world.Allreduce(face, halo, MPI.MAX)
    assert halo[0] == number + world.size - 1
    assert world.allgather({"step": number}) == [{"step": number}] * world.size


def main(world: MPI.Intracomm) -> None:
    face, halo = array("d", [0] * FACE), array("d", [0] * FACE)
    for _ in "warm-up", "timed":
        start = MPI.Wtime()
        for number in range(STEPS):
            step(world, number, face, halo)
    if world.rank == 0:
        print("seconds a step:", (MPI.Wtime() - start) / STEPS)


if __name__ == "__main__":
    main(MPI.COMM_WORLD)
