out: gpu_check            # a folder for the table and for each part's JSON and log; finished parts are not repeated
size: full                # or small, which tries every part in minutes on any machine
parts: null               # null is all: [cuda_tests, 24gb, vae, tiny, compile, baseline]
minutes: 9.5              # a part is stopped after this long
