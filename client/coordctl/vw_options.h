/* What a command line of Vowpal Wabbit 9 means for training on several nodes. `words` ends in NULL. */
#ifndef CLIENT_COORDCTL_VW_OPTIONS_H
#define CLIENT_COORDCTL_VW_OPTIONS_H

#include <coordclient.h>
#include <stdbool.h>

/* The value of the long option `name`, in any of its spellings, such as "--data=x" or "-dx"; NULL if it is absent. An
 * option without a value gives the next word, or "". */
const char *vw_option(char *const *words, const char *name);

/* Skips a wrapper's words, as in `taskset -c 0 vw`, if the command line names VW. */
char *const *vw_own_words(char *const *words);

bool vw_trains(char *const *words);
bool vw_reads_stdin(char *const *words);
bool vw_has_multiline_examples(char *const *words);

/* Refuses a learner whose nodes would not end with one good model. */
coord_status vw_check_learner(char *const *words);

/* Whether each node clips predictions to the range of the labels that it has seen itself. */
bool vw_clips_to_own_labels(char *const *words);

/* For such a command line, a bound B so that all nodes can clip to the range from -B to B instead. NULL if
 * there is none. */
const char *vw_prediction_bound(char *const *words);

/* Whether the model is right, or can be saved, only under --predict_only_model. */
bool vw_needs_predict_only_model(char *const *words);

/* Whether each node counts the same in the average, however few examples it has. */
bool vw_needs_even_shares(char *const *words);

/* Whether it makes several passes of gradient descent, which gain far less on nodes whose labels differ than in one
 * process. */
bool vw_averages_many_passes(char *const *words);

/* Whether it has a cache of its examples, or needs one. */
bool vw_wants_cache(char *const *words);

#endif
