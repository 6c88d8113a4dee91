"""Learns a healthy bridge, then scores the same bridge with a crack.

Make the two simulated recordings first, in the folder that you run this from:

    spanward simulate --out healthy --duration 40m
    spanward simulate --out damaged --duration 15m --loss 60 --seed 1
"""

import spanward

site = spanward.load_site("healthy/site.yaml")
model = spanward.train(site, "healthy/recording.npz")
model.save("example-model", replace=True)
print(model)

samples = spanward.read("damaged/recording.npz")  # a DataFrame, which is a recording too
messages = list(spanward.replay(site, samples, model))
print(spanward.to_frame(messages)[["state", "di", "di_rmse"]])

for message in messages:
    if message["type"] == "alarm":
        print(f"Alarm {message['event']} at {message['time']}: {message['explanation']['summary']}")
