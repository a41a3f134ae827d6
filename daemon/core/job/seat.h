/* A job's seats: their bookkeeping, their records, and their names in messages. */
#ifndef DAEMON_CORE_JOB_SEAT_H
#define DAEMON_CORE_JOB_SEAT_H

#include "daemon/core/job/job.h"
#include "proto/base/text.h"

/* Whether a record that was read from disk can be given to seat_add. */
bool seat_record_is_sound(const struct job *job, const Wire__StoredWorker *record);

/* Takes over the record. */
struct seat *seat_add(struct job *job, Wire__StoredWorker *record, uint64_t key);
void seat_remove(struct seat *seat);
void seat_save(struct seat *seat);

struct cost seat_cost(const Wire__StoredWorker *record);

/* Brings its charge up to date, as seat_save does too. An ended job's seats have none. */
void seat_charge(struct seat *seat);

struct seat *seat_find(const struct job *job, ProtobufCBinaryData token);

void seat_set_state(struct seat *seat, enum seat_state state);
void seat_attach(struct seat *seat, struct core_client *client);
void seat_detach(struct seat *seat);

/* Drops all that was known of it in the generation that is over. */
void seat_forget_generation(struct seat *seat);

/* The rank by which a launcher would know its process, or -1. */
int seat_process(const struct seat *seat);

/* Whether its process was started by a launcher of the job, under that rank. */
bool seat_is_launched(const struct seat *seat);

/* As in "rank 2 (host b, pid 12)". Returns `out`. */
char *seat_label(const struct seat *seat, char out[TEXT_LABEL]);

/* As in "ranks 1, 2": those that are chosen, or in a state. They return `out`. */
char *job_name_ranks(const struct job *job, const bool *chosen, char out[RANKS_SIZE]);
char *job_ranks_in(const struct job *job, enum seat_state state, char out[RANKS_SIZE]);

/* As in "rank 2 (host b, pid 12) left after commit 7", for a finishing job. Returns `out`. */
enum {
    LEAVERS_SIZE = TEXT_LABEL + 64
};
char *job_describe_leavers(const struct job *job, char out[LEAVERS_SIZE]);

/* The host of a rank in the present generation; NULL if the job has not formed. */
const char *job_host(const struct job *job, uint32_t rank);

/* Works out the topology and the layout from job->ranks. */
void job_build_topology(struct job *job);

#endif
