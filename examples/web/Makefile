# Builds a model for the browser, with the package ziglang. Then serve this folder:
#     make && python -m http.server
MODEL = edges.onnxtxt
OUT = out
CC = python -m ziglang cc

$(OUT)/model.wasm: $(MODEL) glue.c
	tenfold compile $(MODEL) -o $(OUT) --target wasm32-simd128
	rm -f $(OUT)/model_run.c $(OUT)/pool.c
	$(CC) -target wasm32-wasi -mexec-model=reactor -msimd128 -std=c11 -O2 -ffp-contract=off -s \
	    -I$(OUT) -o $@ glue.c $(OUT)/*.c
