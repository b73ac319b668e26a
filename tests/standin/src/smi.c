/* Whatever it is asked, this program answers as does
 * `nvidia-smi --query-gpu=index,uuid,memory.total,memory.used --format=csv,noheader,nounits`. */
#include "machine.h"

#include <stdio.h>

int main(void) {
    for (int card = 0; card < card_count(); card++) {
        char uuid[64];
        card_uuid_text(card, uuid, sizeof uuid);
        printf("%d, %s, %lld, %lld\n", card, uuid, total_bytes(card) / MIB, used_bytes(card) / MIB);
    }
}
