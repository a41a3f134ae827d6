/* Each rank passes a number to the next: coordctl run -n 4 -- ring */
#include <coordclient.h>
#include <stdio.h>

int main(void)
{
    coord_group *group;
    if (coord_join(NULL, &group)) {
        fprintf(stderr, "%s\n", coord_last_error());
        return 1;
    }
    int rank = coord_rank(group), size = coord_size(group), square = rank * rank, got;

    coord_call send = COORD_CALL_INIT;
    send.kind = COORD_CALL_SEND;
    send.rank = (rank + 1) % size;
    send.type = COORD_INT32;
    send.count = 1;
    send.in = &square;

    coord_call receive = send;
    receive.kind = COORD_CALL_RECEIVE;
    receive.rank = (rank + size - 1) % size;
    receive.out = &got;

    /* A blocking send would wait for a receive that the next rank, also sending, has not made. */
    coord_request *sending;
    coord_status status = coord_start(group, &send, &sending);
    if (!status) {
        status = coord_run(group, &receive);
        coord_status sent = coord_wait(sending, NULL);
        status = status ? status : sent;
    }
    if (status)
        fprintf(stderr, "%s\n", coord_last_error());
    else
        printf("rank %d got %d\n", rank, got);
    coord_leave(group);
    return status != COORD_OK;
}
