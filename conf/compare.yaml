source: ???               # a sweep's folder, or any folder of runs
out: null                 # a folder for the CSV files and the plot; null is `source`
metric: null              # the score to rank by; null is the runs' eval.metric, or the judge if their kernels differ
