// The peers: the MPI that this is compiled against and, if WITH_GLOO is set, Gloo with each of its algorithms.
#include "tests/bench/race.h"

#include <mpi.h>

static void run_mpi(const heat *heat)
{
    float *buffer = heat->buffer;
    if (heat->call == ALLREDUCE)
        MPI_Allreduce(MPI_IN_PLACE, buffer, heat->count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (heat->call == BROADCAST)
        MPI_Bcast(buffer, heat->count, MPI_FLOAT, heat->root, MPI_COMM_WORLD);
    else if (heat->call == ALLGATHER)
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, buffer, heat->block, MPI_FLOAT, MPI_COMM_WORLD);
    else if (heat->call == REDUCE_SCATTER)
        MPI_Reduce_scatter_block(MPI_IN_PLACE, buffer, heat->block, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else
        MPI_Barrier(MPI_COMM_WORLD);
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
    {"gloo", run_gloo, [](const heat *heat) { return heat->call != REDUCE_SCATTER; }, nullptr},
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
