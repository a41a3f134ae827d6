// The peers: the MPI that this is compiled against and, if WITH_GLOO is set, Gloo with each of its algorithms.
#include "tests/bench/race.h"

#include <mpi.h>

static void send_there_and_back(const heat *heat)
{
    int partner = heat->rank ^ 1;
    for (int sender = 0; sender < 2 && partner < heat->size; sender++)
        if (heat->rank % 2 == sender)
            MPI_Send(heat->buffer, heat->count, MPI_FLOAT, partner, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(heat->buffer, heat->count, MPI_FLOAT, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void run_mpi(const heat *heat)
{
    float *buffer = heat->buffer, *own = buffer + heat->rank * heat->block;
    int count = heat->count, block = heat->block, root = heat->root;
    bool is_root = heat->rank == root;
    MPI_Comm world = MPI_COMM_WORLD;
    switch (heat->call) {
    case ALLREDUCE:
        MPI_Allreduce(MPI_IN_PLACE, buffer, count, MPI_FLOAT, MPI_SUM, world);
        break;
    case BROADCAST:
        MPI_Bcast(buffer, count, MPI_FLOAT, root, world);
        break;
    case ALLGATHER:
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, buffer, block, MPI_FLOAT, world);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(MPI_IN_PLACE, buffer, block, MPI_FLOAT, MPI_SUM, world);
        break;
    case REDUCE:
        MPI_Reduce(is_root ? MPI_IN_PLACE : buffer, is_root ? buffer : nullptr, count, MPI_FLOAT, MPI_SUM, root, world);
        break;
    case GATHER:
        MPI_Gather(is_root ? MPI_IN_PLACE : own, block, MPI_FLOAT, buffer, block, MPI_FLOAT, root, world);
        break;
    case SCATTER:
        MPI_Scatter(buffer, block, MPI_FLOAT, is_root ? MPI_IN_PLACE : own, block, MPI_FLOAT, root, world);
        break;
    case ALL_TO_ALL:
        MPI_Alltoall(buffer, block, MPI_FLOAT, heat->output, block, MPI_FLOAT, world);
        break;
    case SEND:
        send_there_and_back(heat);
        break;
    default:
        MPI_Barrier(world);
    }
}

#ifdef WITH_GLOO
#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/reduce_scatter.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

static std::shared_ptr<gloo::rendezvous::Context> context;
static std::unique_ptr<gloo::Algorithm> halving;

static void allreduce_gloo(const heat *heat, gloo::AllreduceOptions::Algorithm algorithm)
{
    gloo::AllreduceOptions options(context);
    options.setAlgorithm(algorithm);
    options.setOutput(heat->buffer, heat->count);
    options.setReduceFunction(static_cast<void (*)(void *, const void *, const void *, size_t)>(gloo::sum<float>));
    gloo::allreduce(options);
}

static void run_gloo(const heat *heat)
{
    if (heat->call == ALLREDUCE) {
        allreduce_gloo(heat, gloo::AllreduceOptions::Algorithm::RING);
    } else if (heat->call == BROADCAST) {
        gloo::BroadcastOptions options(context);
        options.setOutput(heat->buffer, heat->count);
        options.setRoot(heat->root);
        gloo::broadcast(options);
    } else if (heat->call == ALLGATHER) {
        gloo::AllgatherOptions options(context);
        options.setOutput(heat->buffer, heat->count);
        gloo::allgather(options);
    } else {
        gloo::BarrierOptions options(context);
        gloo::barrier(options);
    }
}

static bool enter_gloo(const heat *heat)
{
    return heat->call == ALLREDUCE || heat->call == BROADCAST || heat->call == ALLGATHER || heat->call == BARRIER;
}

static bool enter_halving(const heat *heat)
{
    std::vector<float *> buffers = {heat->buffer};
    if (heat->call == ALLREDUCE)
        halving.reset(new gloo::AllreduceHalvingDoubling<float>(context, buffers, heat->count));
    if (heat->call == REDUCE_SCATTER)
        halving.reset(new gloo::ReduceScatterHalvingDoubling<float>(context, buffers, heat->count,
                                                                    std::vector<int>(heat->size, heat->block)));
    return halving != nullptr;
}
#endif

const contender PEERS[] = {
    {"mpi", run_mpi, nullptr, nullptr},
#ifdef WITH_GLOO
    {"gloo", run_gloo, enter_gloo, nullptr},
    {"gloo-bcube", [](const heat *heat) { allreduce_gloo(heat, gloo::AllreduceOptions::Algorithm::BCUBE); },
     [](const heat *heat) { return heat->call == ALLREDUCE; }, nullptr},
    {"gloo-halving", [](const heat *) { halving->run(); }, enter_halving, [] { halving.reset(); }},
#endif
    {}};

void peers_start(int *rank, int *size)
{
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
#ifdef WITH_GLOO
    gloo::rendezvous::FileStore store("."); // the working directory is this run's own
    auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
    context = std::make_shared<gloo::rendezvous::Context>(*rank, *size);
    context->connectFullMesh(store, device);
#endif
}

void peers_stop(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
#ifdef WITH_GLOO
    context.reset();
#endif
    MPI_Finalize();
}
