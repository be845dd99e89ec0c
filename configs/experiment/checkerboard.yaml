# The paper's Table 1, with KL and TV beside the likelihood.
kind: checkerboard
losses: [fm, fdm]
paths: [ot, vp]
steps: 5000  # of training for each model
minutes: null  # in place of steps
width: 64  # of the network's four hidden layers
seed: 0
out: results/checkerboard  # the folder for the picture
