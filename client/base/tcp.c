#include "client/base/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    MOST_PROBE_SECONDS = 32767, /* the kernel's maximum */
    MOST_PROBES = 127,          /* the kernel's maximum: the caller decides when to give up */
    TWO_PACKETS = 128 << 10,    /* as the kernel hands them to a device, which cuts them into segments */
    CONTROL_NAME = 16,          /* the kernel's maximum */
    UNANSWERED = 2              /* one try may simply be on its way */
};

void tcp_tune(int fd, int64_t probe_ms)
{
    int seconds = (int)MIN(MAX(probe_ms / 1000, 1), MOST_PROBE_SECONDS);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){MOST_PROBES}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* BBR paces a socket at the rate that it has measured, which on a fast link is the rate at which the peer reads between
 * its own writes. The packets of a long write then each wait for a timer, which costs more than sending them and lowers
 * the measured rate further. Two full packets pass without one. On a slow link, writes queue up whatever their size. */
size_t tcp_burst(int fd)
{
    char control[CONTROL_NAME] = "";
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, control, &(socklen_t){sizeof control});
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    bool is_paced = strncmp(control, "bbr", strlen("bbr")) == 0;
    return is_paced && info.tcpi_advmss ? TWO_PACKETS - TWO_PACKETS % info.tcpi_advmss : SIZE_MAX;
}

/* Time alone proves nothing: the kernel probes a full window ever more rarely, so a live host may be quiet for minutes.
 * But each answer sets the count of probes back to 0. */
bool tcp_is_silent(int fd, int64_t ms)
{
    struct tcp_info info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        info.tcpi_state != TCP_ESTABLISHED)
        return false;
    uint32_t quiet_ms = MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
    bool probes_unanswered = info.tcpi_probes >= UNANSWERED;
    bool data_unanswered = info.tcpi_retransmits >= UNANSWERED && info.tcpi_last_data_sent < quiet_ms;
    return quiet_ms >= ms && (probes_unanswered || data_unanswered);
}
