"""Send each report to TensorBoard as well as the console. Then: tensorboard --logdir runs"""

import time

import profilekit
from profilekit import Console, Stat, track
from profilekit.integrations.tensorboard import TensorBoard

profilekit.start(total_steps=100, every_steps=20, outputs=[Console(), TensorBoard("runs/example")])
for step in range(100):
    with track(Stat.TRAIN_STEP):
        time.sleep(0.005)
        profilekit.record(Stat.LOSS, 1 / (1 + step))
        profilekit.count(samples=32)
