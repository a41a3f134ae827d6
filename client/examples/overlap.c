#include <coordclient.h>
#include <stdio.h>

enum {
    LAYERS = 4,
    WIDTH = 100000
};

static float gradients[LAYERS][WIDTH];

int main(void)
{
    coord_group *group;
    coord_request *requests[LAYERS];
    int started = 0;
    coord_status status = coord_join(NULL, &group);
    for (int layer = 0; layer < LAYERS && !status; layer++) {
        for (int i = 0; i < WIDTH; i++) /* meanwhile, the layers before are being summed */
            gradients[layer][i] = (float)((layer + 1) * (coord_rank(group) + 1));
        coord_call call = COORD_CALL_INIT;
        call.kind = COORD_CALL_ALLREDUCE;
        call.type = COORD_FLOAT32;
        call.op = COORD_SUM;
        call.in = call.out = gradients[layer];
        call.count = WIDTH;
        status = coord_start(group, &call, &requests[layer]);
        started += !status;
    }
    for (int layer = 0; layer < started; layer++) {
        coord_status result = coord_wait(requests[layer], NULL);
        status = status ? status : result;
    }
    if (status)
        fprintf(stderr, "%s\n", coord_last_error());
    else
        printf("the last layer's gradient is %g\n", gradients[LAYERS - 1][0]);
    coord_leave(group);
    return status != COORD_OK;
}
