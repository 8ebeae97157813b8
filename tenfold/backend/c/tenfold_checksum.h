/* Lets runtime.c tell this model's weights from damaged ones, and from those of another model. */
#include <stddef.h>
#include <stdint.h>

#define TF_WEIGHTS_CHECKSUM 0x${checksum}u

/* The CRC-32 that zlib computes, of a multiple of 16 bytes. It takes that many in a step:
   table[k][b] is what the byte b contributes when k more bytes follow it. */
static uint32_t tf_crc32(const unsigned char *data, size_t size) {
    uint32_t table[16][256], crc = 0xffffffffu;
    for (uint32_t b = 0; b < 256; b++) {
        uint32_t rest = b;
        for (int bit = 0; bit < 8; bit++) rest = rest >> 1 ^ (rest & 1 ? 0xedb88320u : 0);
        table[0][b] = rest;
    }
    for (int k = 1; k < 16; k++)
        for (int b = 0; b < 256; b++)
            table[k][b] = table[k - 1][b] >> 8 ^ table[0][table[k - 1][b] & 255];

    for (; size >= 16; size -= 16, data += 16)
        crc = table[0][data[15]] ^ table[1][data[14]] ^ table[2][data[13]] ^ table[3][data[12]] ^
              table[4][data[11]] ^ table[5][data[10]] ^ table[6][data[9]] ^ table[7][data[8]] ^
              table[8][data[7]] ^ table[9][data[6]] ^ table[10][data[5]] ^ table[11][data[4]] ^
              table[12][data[3] ^ crc >> 24] ^ table[13][data[2] ^ (crc >> 16 & 255)] ^
              table[14][data[1] ^ (crc >> 8 & 255)] ^ table[15][data[0] ^ (crc & 255)];
    return ~crc;
}
