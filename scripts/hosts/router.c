/* Makes hosts in network namespaces and carries their packets, with delay and loss. It needs no
 * netem, and leaves the machine's own interfaces alone. The namespaces have no names, so they end
 * with this process and those that entered them.
 *
 * `router N` prints the path of each host's namespace. Host i has the address 10.0.0.i, from 1 on.
 * A line `A B DELAY LOSS` on its input sets the link between two hosts, in microseconds and packets
 * per thousand, and is answered with the count of packets lost so far. It ends with its input. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { MOST_HOSTS = 8, MTU = 65000, IP_HEADER = 20, SECOND = 1000000 };

typedef struct packet {
  struct packet *next;
  long due;
  ssize_t bytes;
  unsigned char data[];
} packet;

typedef struct {
  long delay, loss;
  packet *first, *last;
} route;

/* The first of `inputs` is for commands. */
static struct pollfd inputs[MOST_HOSTS + 1];
static route routes[MOST_HOSTS + 1][MOST_HOSTS + 1];
static long hosts, lost;

static int must(int result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

static void configure(int control, unsigned long request, struct ifreq settings) {
  must(ioctl(control, request, &settings), "configuring an interface");
}

static struct ifreq address(uint32_t number) {
  struct ifreq settings = {.ifr_name = "net"};
  struct sockaddr_in inet = {.sin_family = AF_INET, .sin_addr = {htonl(number)}};
  memcpy(&settings.ifr_addr, &inet, sizeof inet);
  return settings;
}

/* Returns the descriptor of its namespace. */
static int make_host(int host) {
  must(unshare(CLONE_NEWNET), "making a network namespace");
  int tun = must(open("/dev/net/tun", O_RDWR), "/dev/net/tun");
  int control = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  configure(tun, TUNSETIFF, (struct ifreq){.ifr_name = "net", .ifr_flags = IFF_TUN | IFF_NO_PI});
  configure(control, SIOCSIFADDR, address(0x0A000000U + (uint32_t)host));
  configure(control, SIOCSIFNETMASK, address(0xFFFFFF00U));
  configure(control, SIOCSIFMTU, (struct ifreq){.ifr_name = "net", .ifr_mtu = MTU});
  configure(control, SIOCSIFFLAGS, (struct ifreq){.ifr_name = "net", .ifr_flags = IFF_UP});
  configure(control, SIOCSIFFLAGS, (struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
  close(control);
  inputs[host] = (struct pollfd){.fd = tun, .events = POLLIN};
  return must(open("/proc/self/ns/net", O_RDONLY), "/proc/self/ns/net");
}

static void take_packet(int from) {
  packet *p = malloc(sizeof *p + MTU);
  if (!p) exit(1);
  p->bytes = read(inputs[from].fd, p->data, MTU);
  int to = p->bytes >= IP_HEADER && p->data[0] >> 4 == 4 ? p->data[IP_HEADER - 1] : 0;
  route *r = to >= 1 && to <= hosts ? &routes[from][to] : NULL;
  if (!r || random() % 1000 < r->loss) {
    lost += r != NULL;
    free(p);
    return;
  }
  p->next = NULL;
  p->due = now() + r->delay;
  *(r->first ? &r->last->next : &r->first) = p;
  r->last = p;
}

/* Returns the time until the next is due. */
static long deliver(void) {
  long time = now(), wait = SECOND - 1;
  for (int from = 1; from <= hosts; from++)
    for (int to = 1; to <= hosts; to++) {
      route *r = &routes[from][to];
      for (packet *p; (p = r->first) && p->due <= time; free(p)) {
        lost += write(inputs[to].fd, p->data, (size_t)p->bytes) < 0;
        r->first = p->next;
      }
      if (r->first && r->first->due - time < wait) wait = r->first->due - time;
    }
  return wait;
}

static void take_command(void) {
  long a, b, delay, loss;
  char line[128];
  if (!fgets(line, sizeof line, stdin)) exit(0);
  if (sscanf(line, "%ld %ld %ld %ld", &a, &b, &delay, &loss) != 4) exit(2);
  if (a < 1 || a > hosts || b < 1 || b > hosts) exit(2);
  routes[a][b].delay = routes[b][a].delay = delay;
  routes[a][b].loss = routes[b][a].loss = loss;
  printf("%ld\n", lost);
}

int main(int argc, char **argv) {
  hosts = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (hosts < 1 || hosts > MOST_HOSTS) return 2;
  setvbuf(stdout, NULL, _IOLBF, 0);
  inputs[0] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
  for (int host = 1; host <= hosts; host++)
    printf("/proc/%d/fd/%d\n", getpid(), make_host(host));

  for (;;) {
    struct timespec wait = {.tv_nsec = deliver() * 1000};
    if (ppoll(inputs, (nfds_t)hosts + 1, &wait, NULL) <= 0) continue;
    if (inputs[0].revents) take_command();
    for (int host = 1; host <= hosts; host++)
      if (inputs[host].revents) take_packet(host);
  }
}
