/* Runs the model on NumPy files. TENFOLD_THREADS sets the number of threads, which is otherwise 1.
   TENFOLD_SEED sets the seed of random ops, which is otherwise 0.
   If the weights are embedded, "-" stands for them. */
#define TF_NEEDS_FILES
#include "tenfold_platform.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

/* A model's names may hold control characters, in ASCII or in UTF-8, which a terminal would obey. */
static void say_list(const char *format, va_list values) {
    char text[4096];
    vsnprintf(text, sizeof text, format, values);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        const int is_wide = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        if (is_wide || *c == 0x7f || (*c < ' ' && *c != '\n'))
            fprintf(stderr, "\\u%04x", is_wide ? *++c : *c);
        else
            fputc(*c, stderr);
    }
    fputc('\n', stderr);
}

static void say(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say_list(format, values);
    va_end(values);
}

static _Noreturn void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("error: ", stderr);
    say_list(format, values);
    va_end(values);
    fflush(stderr);
    _Exit(EXIT_FAILURE);
}

/* Memory that starts on a cache line. `block` is what to free. */
typedef struct {
    void *block, *data;
    size_t size;
} memory;

static void reserve(memory *m, size_t size) {
    if (m->block && size <= m->size) return;
    free(m->block);
    if (size > SIZE_MAX - 64 || !(m->block = malloc(size + 64)))
        fail("cannot get %zu bytes of memory", size);
    m->data = (char *)m->block + (64 - (uintptr_t)m->block % 64) % 64;
    m->size = size;
}

enum { READ, WRITE };

static FILE *open_file(const char *path, int writes) {
    FILE *file = tf_fopen(path, writes);
    if (!file) fail("%s: %s", path, strerror(errno));
    return file;
}

static void read_rest(FILE *file, const char *path, memory *m) {
    if (ungetc(getc(file), file) == EOF && ferror(file)) fail("%s: %s", path, strerror(errno));
    const int64_t start = tf_ftell(file);
    const int64_t end = start < 0 || tf_fseek(file, 0, SEEK_END) ? -1 : tf_ftell(file);
    if (end < start || end < 0 || tf_fseek(file, start, SEEK_SET))
        fail("%s: this is not a regular file", path);
    reserve(m, (uint64_t)(end - start) < SIZE_MAX ? (size_t)(end - start) : SIZE_MAX);
    if (fread(m->data, 1, m->size, file) != m->size) fail("%s: cannot read this", path);
    fclose(file);
}

/* How a .npy header spells a port's type, after the byte order: "f4" for "float32". */
static void type_code(const tenfold_port *port, char code[3]) {
    code[0] = strcmp(port->type, "bfloat16") == 0 ? 'V' : port->type[0];
    code[1] = (char)('0' + port->element_size);
    code[2] = '\0';
}

/* The text after `key` in a header. */
static char *field(char *header, const char *key, const char *path) {
    char *found = strstr(header, key);
    if (!found) fail("%s: this .npy header lacks %s", path, key);
    found += strlen(key);
    return found + strspn(found, ": ");
}

static void read_shape(char *text, const char *path, tenfold_tensor *tensor) {
    if (*text++ != '(') fail("%s: the shape is damaged", path);
    while (*(text += strspn(text, ", ")) != ')') {
        const size_t digits = strspn(text, "0123456789");
        if (digits < 1 || digits > 18 || tensor->rank == TENFOLD_MAX_RANK)
            fail("%s: the shape is damaged", path);
        tensor->shape[tensor->rank++] = strtoll(text, &text, 10);
    }
}

static void read_npy(const char *path, const tenfold_port *port, tenfold_tensor *tensor, memory *m) {
    static char header[65536];
    unsigned char start[8], bytes[4] = {0};
    FILE *file = open_file(path, READ);
    if (fread(start, 8, 1, file) != 1 || memcmp(start, "\223NUMPY", 6) || start[6] < 1 ||
        start[6] > 3 || fread(bytes, start[6] == 1 ? 2 : 4, 1, file) != 1)
        fail("%s: this is not a .npy file", path);
    const size_t length = bytes[0] + 256u * bytes[1];
    if (bytes[2] || bytes[3] || fread(header, 1, length, file) != length)
        fail("%s: the .npy header is damaged", path);
    header[length] = '\0';

    char code[3];
    type_code(port, code);
    const char *type = field(header, "'descr'", path);
    if (type[0] != '\'' || (type[1] != '<' && type[1] != '|') || strncmp(type + 2, code, 2) ||
        type[4] != '\'')
        fail("%s: input '%s' must be little-endian %s", path, port->name, port->type);
    if (strncmp(field(header, "'fortran_order'", path), "False", 5))
        fail("%s: the array must be in C order", path);
    read_shape(field(header, "'shape'", path), path, tensor);
    read_rest(file, path, m);
    tensor->data = m->data;
    tensor->capacity = m->size;
}

static void write_npy(const char *path, const tenfold_port *port, const tenfold_tensor *tensor) {
    char header[512], code[3];
    type_code(port, code);
    int length = sprintf(header, "{'descr': '<%s', 'fortran_order': False, 'shape': (", code);
    for (int64_t axis = 0; axis < tensor->rank; axis++)
        length += sprintf(header + length, "%lld, ", (long long)tensor->shape[axis]);
    length += sprintf(header + length, ")}");
    const int padded = (10 + length + 64) / 64 * 64 - 10;
    FILE *file = open_file(path, WRITE);
    fprintf(file, "\223NUMPY%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1, header);
    fwrite(tensor->data, 1, tensor->size, file);
    if (ferror(file) || fclose(file)) fail("%s: %s", path, strerror(errno));
}

static int usage(const tenfold_info *info) {
    fputs("error: usage: model_run model.weights IN.npy... OUT.npy...\n", stderr);
    for (size_t i = 0; i < info->input_count + info->output_count; i++) {
        const int is_input = i < info->input_count;
        const tenfold_port *p = is_input ? &info->inputs[i] : &info->outputs[i - info->input_count];
        say("  %s '%s': %s%s", is_input ? "IN " : "OUT", p->name, p->type, p->shape);
    }
    return EXIT_FAILURE;
}

static uint64_t read_seed(const char *text) {
    errno = 0;
    const uint64_t seed = strtoull(text, NULL, 10);
    if (errno || !*text || text[strspn(text, "0123456789")])
        fail("TENFOLD_SEED must be from 0 to 2^64 - 1");
    return seed;
}

int main(int argc, char **argv) {
    const tenfold_info *info = ${name}_info();
    const size_t count = info->input_count + info->output_count;
    if (!(argv = tf_arguments(&argc, argv))) fail("out of memory");
    if ((size_t)argc != 2 + count) return usage(info);

    tenfold_model model;
    tenfold_report report;
    memory weights = {NULL, NULL, 0}, workspace = weights;
    if (strcmp(argv[1], "-") != 0) read_rest(open_file(argv[1], READ), argv[1], &weights);
    if (${name}_open(&model, weights.data, weights.size, &report) != TENFOLD_OK)
        fail("%s: %s", argv[1], report.message);

    /* The inputs, and then the outputs. */
    tenfold_tensor *tensors = calloc(count + 1, sizeof *tensors);
    memory *buffers = calloc(count + 1, sizeof *buffers);
    if (!tensors || !buffers) fail("out of memory");
    for (size_t i = 0; i < info->input_count; i++)
        read_npy(argv[2 + i], &info->inputs[i], &tensors[i], &buffers[i]);

    const char *threads = getenv("TENFOLD_THREADS");
    const long wanted = threads ? strtol(threads, NULL, 10) : 1;
    if (wanted < 1 || wanted > 4096) fail("TENFOLD_THREADS must be from 1 to 4096");
    tenfold_options options = {.size = sizeof options, .threads = (int)wanted};
    const char *seed = getenv("TENFOLD_SEED");
    if (seed) options.seed = read_seed(seed);
    options.parallel = ${name}_pool_run;
    options.pool = ${name}_pool_create(options.threads);
    tenfold_handles handles = {NULL, NULL};
    options.handles = &handles;

    /* A run without enough memory says how much it needs. */
    tenfold_status status;
    do {
        status = ${name}_run(&model, &options, tensors, tensors + info->input_count, &report);
        if (status != TENFOLD_OK && status != TENFOLD_SHORT_MEMORY) fail("%s", report.message);
        reserve(&workspace, report.workspace_size);
        options.workspace = workspace.data;
        options.workspace_size = workspace.size;
        for (size_t i = info->input_count; i < count; i++) {
            reserve(&buffers[i], tensors[i].size);
            tensors[i].data = buffers[i].data;
            tensors[i].capacity = buffers[i].size;
        }
    } while (status != TENFOLD_OK);

    for (size_t i = info->input_count; i < count; i++)
        write_npy(argv[2 + i], &info->outputs[i - info->input_count], &tensors[i]);

    ${name}_release(&handles);
    ${name}_pool_destroy(options.pool);
    for (size_t i = 0; i < count; i++) free(buffers[i].block);
    free(buffers);
    free(tensors);
    free(workspace.block);
    free(weights.block);
    return EXIT_SUCCESS;
}
