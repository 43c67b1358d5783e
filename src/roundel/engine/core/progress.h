/* Progress: do whatever can be done without waiting. */
#ifndef RD_PROGRESS_H
#define RD_PROGRESS_H

#include "state.h"

/* ---- ready.c */

/* Runs all ready tasks that are short. */
void rd_run_ready(rd_engine *engine);
/* Runs one slice of a pull, or of a long copy or reduce. */
void rd_run_slice(rd_engine *engine);

/* ---- progress.c */

/* Sends what a link's tasks had no room for. */
void rd_flush_tasks(rd_link *link);
/* Unless `thorough`, it may leave packets that no task waits for. */
void rd_progress(rd_engine *engine, bool thorough);
/* Call before starting an operation, so that even a rank that only sends hears of failures. */
void rd_read_alerts(rd_engine *engine);

#endif
