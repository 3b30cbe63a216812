# YouTube-VIS 2022 trains as 2021 does. Its long videos are a test set: give them to `predict`.
extends: visage-ytvis2021
