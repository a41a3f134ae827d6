/* What job_decide answers, and the means to put an answer together. */
#ifndef DAEMON_CORE_JOB_DECISION_H
#define DAEMON_CORE_JOB_DECISION_H

#include "daemon/core/job/job.h"

enum action {
    ACTION_WAIT,          /* for new facts, or until `until` */
    ACTION_ASK_FOR_FILES, /* of `lister` */
    ACTION_ANNOUNCE,      /* `announcement` */
    ACTION_OPEN_GENERATION,
    ACTION_END_GENERATION, /* with `cause` */
    ACTION_FINISH,
    ACTION_START_PARTS,
    ACTION_LOSE_PART, /* `part` */
    ACTION_END_JOB,   /* as `outcome`, with `cause` unless it went well */
};

/* A worker that the job goes on without. One that was waiting is turned away; one with CODE_RETIRED retires. */
struct dismissal {
    struct seat *seat;
    enum loss loss;
    Wire__Cause *cause;
};

struct decision {
    enum action action;
    struct dismissal *dismissals; /* these take effect before the action */
    size_t dismissal_count;
    core_time until;
    struct part *part;
    struct seat *lister;
    struct announcement announcement;
    enum job_phase outcome;
    Wire__Cause *cause;
};

/* Whether there is more to do than wait. */
bool decision_is_made(const struct decision *decision);

/* These take over the cause. */
void decision_dismiss(struct decision *decision, struct seat *seat, enum loss loss, Wire__Cause *cause);
void decision_end_job(struct decision *decision, enum job_phase outcome, Wire__Cause *cause);

/* Whether `deadline` has come. If not, a wait lasts no longer than that. */
bool decision_is_due(struct decision *decision, core_time deadline, core_time now);

void decision_free(struct decision *decision);

#endif
