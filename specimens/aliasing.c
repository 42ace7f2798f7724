/* Walks a list whose nodes each start a page. With "staggered", each lies a cache line further into its page. */
#include "specimen.h"

#define NODES 256
#define PAGE 4096

struct node {
    struct node *next;
    long value;
};

FUNCTION long sum_list(struct node *node) {
    long sum = 0;
    for (; node; node = node->next) sum += node->value;
    return sum;
}

int main(int argc, char **argv) {
    char *pages = aligned_alloc(PAGE, NODES * PAGE);
    struct node *first = NULL;
    CHECK(pages);
    for (long made = 0; made < NODES; made++) {
        long page = made * 97 % NODES, offset = MODE("staggered") ? page * 64 % PAGE : 0;
        struct node *node = (struct node *)(pages + page * PAGE + offset);
        *node = (struct node){first, made};
        first = node;
    }
    for (long long until = CPU() + 300 * MS; CPU() < until;) ROUNDS(1000) sum_list(first);
}
