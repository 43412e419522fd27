/* Making rings, batches of invocations, and deadlines. */
#include "peer.h"

static const size_t own_address = 20ul << 30;

static void add_page_tables(void)
{
    const size_t tables = make(REL4_OBJECT_PAGE_TABLE, 2), words[] = { own_address, 0 };
    for (size_t table = tables; table < tables + 2; table++) {
        rel4_prep_invoke(entry(0), table, REL4_LABEL_PAGE_TABLE_MAP, words, 2, &config.vspace, 1);
        OK(next().error);
    }
}

/* There are more requests in each batch than the syscall buffer has room for. */
void batches(void)
{
    enum { PAGES = 512, PAGE_BYTES = 4096 };
    config.entries = 2 * PAGES;
    config.broker = 0;
    init();
    add_page_tables();
    const size_t frames = make(REL4_OBJECT_PAGE, PAGES / 2);
    make(REL4_OBJECT_PAGE, PAGES / 2);
    for (size_t page = 0; page < PAGES; page++) {
        const size_t address = own_address + page * PAGE_BYTES;
        rel4_prep_page_map(entry(2 * page), frames + page, config.vspace, address, REL4_RIGHTS_READ_WRITE, 0);
        rel4_prep_invoke(entry(2 * page + 1), frames + page, REL4_LABEL_PAGE_GET_ADDRESS, NULL, 0, NULL, 0);
    }
    CHECK(!rel4_get_sqe(ring) && !rel4_peek_cqe(ring));
    rel4_submit(ring);
    size_t first_address = 0;
    for (size_t n = 0; n < 2 * PAGES; n++) {
        const rel4_cqe *cqe = rel4_peek_cqe(ring);
        CHECK(cqe && cqe == rel4_peek_cqe(ring) && cqe->user_data == n);
        OK(cqe->error);
        CHECK(cqe->length == n % 2 * sizeof(size_t));
        if (n == 1)
            first_address = cqe->words[0];
        if (n % 2)
            CHECK(cqe->words[0] == first_address + n / 2 * PAGE_BYTES);
        else
            *(volatile size_t *)(own_address + n / 2 * PAGE_BYTES) = n;
        rel4_cqe_seen(ring);
    }
    for (size_t page = 0; page < PAGES; page++) {
        CHECK(*(volatile size_t *)(own_address + page * PAGE_BYTES) == 2 * page);
        rel4_sqe *sqe = entry(page);
        rel4_prep_page_unmap(sqe, frames + page);
        rel4_sqe_skip_success(sqe);
    }
    rel4_submit(ring);
    CHECK(!rel4_peek_cqe(ring));
    /* The kernel would refuse another address for a frame that is still mapped. */
    rel4_prep_page_map(entry(0), frames + 1, config.vspace, own_address, REL4_RIGHTS_READ_WRITE, 0);
    OK(next().error);
}

/* One submission: the first message comes from a page that is mapped only for it. The parent preempts
 * this thread, and checks the order in which the three messages reach it. */
void mixed_batch(void)
{
    config.operations = 1;
    init();
    add_page_tables();
    const size_t frame = make(REL4_OBJECT_PAGE, 1);
    const uint64_t server = connect("echo");

    rel4_prep_page_map(entry(0), frame, config.vspace, own_address, REL4_RIGHTS_READ, 0);
    rel4_sqe *sqe = entry(1);
    rel4_prep_channel_send(sqe, server, 1, NULL, 0);
    rel4_sqe_send_buffer(sqe, (void *)own_address, 8);
    rel4_prep_page_unmap(entry(2), frame);
    rel4_prep_send(entry(3), rel4_get_operation(ring, 0), first_grant);
    rel4_prep_channel_send(entry(4), server, 3, NULL, 0);
    for (size_t n = 0; n < 5; n++) {
        const rel4_cqe cqe = next();
        OK(cqe.error);
        CHECK(n > 2 || cqe.user_data == n);
    }
}

void bad_entries(void)
{
    config.channels = 0;
    init();
    const size_t endpoint = make(REL4_OBJECT_ENDPOINT, 1), words[11] = { 0 };
    entry(0);
    GIVES(next().error, UNPREPARED);
    rel4_prep_invoke(entry(0), endpoint, 0, words, 11, NULL, 0);
    GIVES(next().error, TOO_LARGE);
    rel4_prep_invoke(entry(0), endpoint, 0, NULL, 0, words, 4);
    GIVES(next().error, TOO_LARGE);
    rel4_prep_invoke(entry(0), endpoint, 0, NULL, 1, NULL, 0);
    GIVES(next().error, NULL_POINTER);
    rel4_prep_invoke(entry(0), endpoint, 0, NULL, 0, NULL, 0);
    GIVES(next().error, ILLEGAL_OPERATION);
    /* The ring has no operations. */
    rel4_operation *operation = rel4_get_operation(ring, 1000);
    operation->tag = rel4_tag(0, 0, 1), operation->receive_depth = DEPTH;
    rel4_prep_call(entry(0), operation, endpoint);
    GIVES(next().error, NO_SUCH_OPERATION);
    rel4_prep_connect(entry(0), "echo", 0);
    GIVES(next().error, NO_BROKER);
    rel4_prep_cancel(entry(7), 7);
    GIVES(next().error, NOT_FOUND);

    /* A failure has its details, completes even if a success would not, and stops no later entry. */
    rel4_sqe *sqe = entry(1);
    rel4_prep_retype(sqe, config.untyped, REL4_OBJECT_ENDPOINT, 0, config.cnode, take_slots(1), 257);
    rel4_sqe_skip_success(sqe);
    rel4_prep_retype(entry(2), config.untyped, REL4_OBJECT_ENDPOINT, 0, config.cnode, take_slots(1), 1);
    const rel4_cqe cqe = next();
    GIVES(cqe.error, RANGE_ERROR);
    CHECK(cqe.length == 2 * sizeof(size_t) && cqe.words[0] == 1 && cqe.words[1] == 256);
    OK(next().error);

    const rel4_cqe *none;
    rel4_prep_signal(NULL, 0), rel4_submit(NULL), rel4_cqe_seen(NULL), rel4_cqe_seen(ring);
    CHECK(!rel4_get_sqe(NULL) && !rel4_peek_cqe(NULL));
    GIVES(rel4_wait_cqe(NULL, &none), NULL_POINTER);
    GIVES(rel4_wait_cqe(ring, NULL), NULL_POINTER);
    CHECK(*rel4_error_text(-1) == 'u' && *rel4_error_text(REL4_ERROR_NONE) == 'n');
}

/* The record follows the IPC buffer. Its first 8 bytes are the magic value and the version. */
void other_versions(void)
{
    unsigned char record[512];
    for (size_t index = 0; index < sizeof record; index++)
        record[index] = ((const unsigned char *)config.ipc_buffer)[4096 + index];
    for (size_t index = 0; index < 8; index++) {
        OK(rel4_child_config(&config, record, sizeof record));
        record[index]++;
        GIVES(rel4_child_config(&config, record, sizeof record), BAD_RECORD);
        record[index]--;
    }
}

#define WITH(field, value, error) do { \
        rel4_config changed = config; \
        changed.field = value; \
        GIVES(rel4_init(&ring, &changed), error); \
    } while (0)

void bad_configurations(void)
{
    rel4_config other;
    GIVES(rel4_child_config(&other, "", 1), BAD_RECORD);
    GIVES(rel4_init(&ring, NULL), NULL_POINTER);
    WITH(ipc_buffer, NULL, CONFIG_IPC_BUFFER);
    WITH(ipc_buffer, (char *)config.ipc_buffer + 8, CONFIG_IPC_BUFFER);
    WITH(tcb, 0, CONFIG_TCB);
    WITH(cnode, config.tcb, CONFIG_CNODE);
    WITH(vspace, config.tcb, CONFIG_VSPACE);
    WITH(untyped, config.broker, CONFIG_UNTYPED);
    WITH(first_slot, config.tcb, CONFIG_SLOTS);
    WITH(first_slot, 1ul << 40, CONFIG_SLOTS);
    WITH(address, config.address + 4096, CONFIG_ADDRESS);
    /* The parent has put the slot table there. */
    WITH(address, 252ul << 30, CONFIG_ADDRESS);
    WITH(entries, 0, CONFIG_ENTRIES);
    WITH(operations, 4097, CONFIG_OPERATIONS);
    WITH(channels, 257, CONFIG_CHANNELS);
    WITH(broker, config.first_slot, CONFIG_BROKER);
    WITH(uintr_control, config.tcb, CONFIG_UINTR_CONTROL);

    /* These are of the right kinds. */
    init();
    const size_t table = make(REL4_OBJECT_PAGE_TABLE, 1), cnode = take_slots(1), small = take_slots(1);
    rel4_prep_retype(entry(0), config.untyped, REL4_OBJECT_CNODE, 4, config.cnode, cnode, 1);
    rel4_prep_retype(entry(0), config.untyped, REL4_OBJECT_UNTYPED, 14, config.cnode, small, 1);
    OK(next().error), OK(next().error);
    rel4_destroy(ring);
    WITH(vspace, table, CONFIG_VSPACE);
    WITH(cnode, cnode, CONFIG_CNODE);
    WITH(untyped, small, OUT_OF_MEMORY);

    /* It fails at each step in turn, and leaves nothing behind that would stop the next try. */
    config.operations = 4;
    config.slots = 0;
    rel4_error error;
    while ((error = rel4_init(&ring, &config)) == REL4_ERROR_OUT_OF_SLOTS)
        config.slots++;
    OK(error);

    /* A second ring is refused, and the first goes on. */
    rel4_ring *second;
    GIVES(rel4_init(&second, &config), HAS_RING);
    other = config;
    other.address += 1ul << 30, other.first_slot += config.slots, other.slots = 500;
    GIVES(rel4_init(&second, &other), HAS_RING);
    make(REL4_OBJECT_ENDPOINT, 1);
    rel4_prep_connect(entry(0), "echo", 0);
    GIVES(next().error, OUT_OF_SLOTS);

    /* A channel leaves a capability of the program's alone, which lies in the slots that come next. */
    const size_t taken = config.first_slot + config.slots + 1;
    rel4_destroy(ring);
    config.slots += 100;
    init();
    rel4_prep_retype(entry(0), config.untyped, REL4_OBJECT_NOTIFICATION, 0, config.cnode, taken, 1);
    OK(next().error);
    rel4_prep_connect(entry(0), "echo", 0);
    GIVES(next().error, CONFIG_SLOTS);
    rel4_prep_signal(entry(0), taken);
    OK(next().error);
}

/* Together they take more memory than the process has. Each ends with a call in flight. */
void many_rings(void)
{
    config.entries = 4096;
    config.operations = 8;
    for (size_t round = 0; round < 10; round++) {
        init();
        const uint64_t server = connect("echo");
        rel4_prep_channel_call(entry(0), server, HOLD, NULL, 0);
        rel4_prep_channel_call(entry(1), server, DOUBLE, &round, sizeof round);
        CHECK(next().words[0] == 2 * round);
        rel4_destroy(ring);
    }
}

void deadline(void)
{
    init();
    const rel4_cqe *cqe;
    GIVES(rel4_wait_cqe_until(ring, &cqe, 0), TIMED_OUT);
    const uint64_t end = rel4_ticks() + config.ticks_per_second / 100;
    GIVES(rel4_wait_cqe_until(ring, &cqe, end), TIMED_OUT);
    CHECK(rel4_ticks() >= end);
    /* A deadline that has passed still submits. */
    rel4_prep_retype(entry(5), config.untyped, REL4_OBJECT_ENDPOINT, 0, config.cnode, take_slots(1), 1);
    OK(rel4_wait_cqe_until(ring, &cqe, 0));
    CHECK(cqe->user_data == 5);
}

void no_extensions(void)
{
    GIVES(rel4_init(&ring, &config), NO_EXTENSIONS);
}
