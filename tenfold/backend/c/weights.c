/* Puts the weights into the library. The path starts where the compiler runs. */
#include "runtime.h"

#ifndef TENFOLD_WEIGHTS_PATH
#define TENFOLD_WEIGHTS_PATH "model.weights"
#endif

#define TEXT(tokens) #tokens
#define EXPANDED(tokens) TEXT(tokens)
#define SYMBOL EXPANDED(__USER_LABEL_PREFIX__) EXPANDED(tf_embedded_weights)

#ifdef __APPLE__
#define SECTION ".pushsection __TEXT,__const\n.private_extern " SYMBOL "\n"
#else
#define SECTION ".pushsection .rodata\n.hidden " SYMBOL "\n"
#endif

__asm__(SECTION ".balign 64\n.globl " SYMBOL "\n" SYMBOL ":\n"
        ".incbin " EXPANDED(TENFOLD_WEIGHTS_PATH) "\n.popsection");
