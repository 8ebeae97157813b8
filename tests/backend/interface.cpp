// Uses two models of programs.py in one program, through every part of the C interface.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include PRODUCT_H
#include REPEAT_H

static tenfold_report report;

#define CHECK(condition) \
    if (!(condition)) std::exit(std::fprintf(stderr, "line %d: %s\n", __LINE__, report.message) > 0)

static void backwards(void *tasks, tenfold_task *task, void *context, int64_t count) {
    *static_cast<int64_t *>(tasks) += count;
    while (count--) task(context, count, static_cast<int>(2 - count % 3));
}

static void use_product(const char *path) {
    uint64_t weights[8];
    CHECK(std::fread(weights, sizeof weights, 1, std::fopen(path, "rb")) == 1);
    tenfold_model model;
    CHECK(repeat_open(&model, weights, sizeof weights, &report) == TENFOLD_BAD_WEIGHTS);
    CHECK(product_open(&model, nullptr, 0, nullptr) == TENFOLD_BAD_WEIGHTS);
    CHECK(product_open(&model, weights, sizeof weights, &report) == TENFOLD_OK);
    CHECK(std::strcmp(product_info()->inputs[1].shape, "[k, 64]") == 0);

    std::vector<float> x(6 * 2, 2), w(2 * 64, 3), y(6 * 64), workspace(36);
    tenfold_tensor inputs[] = {{nullptr, 0, 0, 2, {6, 2}}, {nullptr, 0, 0, 2, {2, 64}}}, output = {};
    tenfold_options options = {};
    CHECK(product_query(&model, &options, inputs, &output, &report) == TENFOLD_BAD_ARGUMENT);
    int64_t tasks = 0;
    options.size = sizeof options;
    options.workspace = workspace.data();
    options.workspace_size = 143;
    options.threads = 3;
    options.parallel = backwards;
    options.pool = &tasks;
    CHECK(repeat_query(&model, &options, inputs, &output, &report) == TENFOLD_BAD_ARGUMENT);
    CHECK(product_query(&model, &options, inputs, &output, &report) == TENFOLD_OK);
    CHECK(report.exact && report.workspace_size == 144);
    CHECK(output.size == 6 * 64 * 4 && output.rank == 2 && output.shape[1] == 64);

    CHECK(product_run(&model, &options, inputs, &output, &report) == TENFOLD_BAD_ARGUMENT);
    inputs[0].data = x.data(), inputs[0].capacity = x.size() * 4;
    inputs[1].data = w.data(), inputs[1].capacity = w.size() * 4;
    output.data = y.data(), output.capacity = y.size() * 4;
    CHECK(product_run(&model, &options, inputs, &output, &report) == TENFOLD_SHORT_MEMORY);
    CHECK(std::strcmp(report.message, "the workspace needs 144 bytes") == 0);
    options.workspace_size++, output.capacity--;
    CHECK(product_run(&model, &options, inputs, &output, &report) == TENFOLD_SHORT_MEMORY);
    CHECK(std::strcmp(report.message, "output 'y' needs 1536 bytes") == 0 && y[0] == 0);
    output.capacity++;
    CHECK(product_run(&model, &options, inputs, &output, nullptr) == TENFOLD_OK);
    CHECK(y == std::vector<float>(6 * 64, 12) && tasks > 1);
    options.threads = 2;
    CHECK(product_run(&model, &options, inputs, &output, &report) == TENFOLD_BAD_ARGUMENT);
    CHECK(std::strstr(report.message, "more workers"));

    inputs[0].shape[0] = int64_t{6} << 40, inputs[0].shape[1] = inputs[1].shape[0] = 1 << 30;
    CHECK(product_query(&model, &options, inputs, &output, &report) == TENFOLD_BAD_SHAPE);
    CHECK(std::strstr(report.message, "too large"));
}

static void use_repeat() {
    tenfold_model model;
    CHECK(repeat_open(&model, nullptr, 0, &report) == TENFOLD_OK);
    int64_t counts[] = {2, 3}, workspace[3];
    float y[5];
    tenfold_tensor input = {counts, sizeof counts, 0, 1, {2}}, output = {y, sizeof y, 0, 0, {}};
    tenfold_options options = {};
    options.size = sizeof options;
    options.workspace = workspace;
    options.workspace_size = 8;
    CHECK(repeat_query(&model, &options, &input, &output, &report) == TENFOLD_OK);
    CHECK(!report.exact && report.workspace_size == 8 && output.shape[0] == -1);
    CHECK(repeat_run(&model, &options, &input, &output, &report) == TENFOLD_SHORT_MEMORY);
    CHECK(report.exact && report.workspace_size == 20 && output.size == 20);
    options.workspace_size = 20;
    CHECK(repeat_run(&model, &options, &input, &output, &report) == TENFOLD_OK);
    CHECK(output.shape[0] == 5 && y[3] == 30 && y[4] == 10);
    counts[0] = -1;
    CHECK(repeat_run(&model, &options, &input, &output, &report) == TENFOLD_BAD_VALUE);
    CHECK(std::strcmp(report.message, "node 'adder': a count is negative") == 0);
}

int main(int, char **argv) {
    use_product(argv[1]);
    use_repeat();
    std::puts("all held");
}
