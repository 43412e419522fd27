/* What the roles of the C peer share. */
#pragma once

#include "rel4.h"

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

/* A failed check prints its place, and ends the process with status 1. */
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define GIVES(call, error) check_error(__FILE__, __LINE__, call, REL4_ERROR_##error)
#define OK(call) GIVES(call, NONE)

/* The labels of requests to an echo server, as in `tests/c/echo.rs`. */
enum { DOUBLE, HOLD, RELEASE, DROP, REPORT, CAPABILITY, TRANSFER, CANCELLED, UNLISTEN };

/* The depth at which a slot's number is its address. */
enum { DEPTH = 64 };

extern rel4_config config;
extern rel4_ring *ring;
/* The parent's first grant. The others follow it. */
extern size_t first_grant;

_Noreturn void fail(const char *file, size_t line, const char *what);
void check_error(const char *file, size_t line, rel4_error found, rel4_error expected);

/* Makes the ring from `config`. */
void init(void);
/* An entry with this user data. */
rel4_sqe *entry(uint64_t user_data);
/* A copy of the next completion. */
rel4_cqe next(void);
/* Slots that the ring does not use. */
size_t take_slots(size_t count);
/* New objects in consecutive slots. No other entry may be in use. */
size_t make(size_t type, size_t count);
uint64_t connect(const char *name);
/* Busies the core for a time that varies, up to about this many microseconds. */
void spin_for(size_t microseconds);

void batches(void), mixed_batch(void), bad_entries(void), other_versions(void);
void bad_configurations(void), many_rings(void), deadline(void), no_extensions(void);
void skipped_sends(void), reused_entries(void), entries_beside_a_completion(void), unsuitable_options(void);
void own_operations(void), ended_operations(void), invoked_operations(void);
void blocking_receive(void), plain_client(void), plain_server(void), all_sources(void);
void calls(void), buffers(void), refusals(void), attachments(void), cancels(void);
void outlives_server(void), many_channels(void), preempted_calls(void), lone_calls(void);
void holds_calls(void), distrusts_server(void);
void echo(void), echo_with_few_slots(void), manual_server(void);
void greedy_client(void), full_server(void), turns(void), two_sizes(void);

/* The server in `docs/c.md`. */
void serve_doubles(rel4_ring *ring);
