/* Puts the weights into the library. The path starts where the compiler runs, and under link-time
   optimization also where the linker does.

   A compiler's cache does not see what the assembler includes, so this line changes with it:
   ${digest} */
#define TF_NEEDS_ASSEMBLY
#include "tenfold_platform.h"

#ifndef TENFOLD_WEIGHTS_PATH
#define TENFOLD_WEIGHTS_PATH "model.weights"
#endif

#define TEXT(tokens) #tokens
#define EXPANDED(tokens) TEXT(tokens)
#define SYMBOL EXPANDED(__USER_LABEL_PREFIX__) EXPANDED(TF_NAME(tf_included))

__asm__(TF_DATA_BEGIN(SYMBOL) ".balign 64\n.globl " SYMBOL "\n" SYMBOL ":\n"
        ".incbin " EXPANDED(TENFOLD_WEIGHTS_PATH) "\n" TF_DATA_END(SYMBOL));

/* Under link-time optimization, a library's index lists only what C defines. */
extern const uint64_t TF_NAME(tf_included)[];
const void *const tf_embedded_weights = TF_NAME(tf_included);
