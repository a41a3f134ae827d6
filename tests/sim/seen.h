/* Counts of what has happened over all runs, to show that the simulation reaches each kind of event and outcome. */
#ifndef TESTS_SIM_SEEN_H
#define TESTS_SIM_SEEN_H

#define EACH_SEEN(X) \
    X(SUCCEEDED), X(FAILED), X(CANCELLED), X(UNKNOWN), X(SUCCEEDED_WITH_INPUT), X(SUCCEEDED_WITHOUT_INPUT), \
        X(SUCCEEDED_WITHOUT_COMMITS), X(SUCCEEDED_LAUNCHED), X(SHRANK), X(REPLACED), X(GREW), X(REPLANNED), X(ROUNDS), \
        X(ELECTION), X(LATCH), X(IDS), X(SUBGROUP), X(CHECKPOINT_READ), X(FINAL_COMMIT_RECOVERED), X(TIMEOUT), \
        X(SILENT_LINK), X(EVICTED_STUCK), X(EVICTED_PARTED), X(TURNED_AWAY), X(RETIRED), X(DRAINED), \
        X(LAUNCHER_RESTARTS), X(LAUNCHER_KILLS), X(LEAVE_PASSED_ON), X(STORE_FAILURE), X(COMPUTED_WITHOUT_DAEMON), \
        X(FAULTS_AT_ONCE), X(PLANNED_BY_TASK)

#define AS_ENUMERATOR(name) SEEN_##name
enum seen {
    EACH_SEEN(AS_ENUMERATOR),
    SEEN_KINDS
};

extern unsigned seen[SEEN_KINDS];

static inline void count(enum seen what)
{
    seen[what]++;
}

#endif
