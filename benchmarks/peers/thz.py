"""The paper's image CNN behind SciPy. Usage: thz.py MODEL.tflite REFERENCE.csv SHOT.csv..."""

import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from scipy import fft, signal

HEIGHT, BINS, BIN_THZ = 160, 256, 0.00625


def create_identifier(model_path, time_ps, reference):
    """The reference is transformed only once."""
    interpreter = Interpreter(str(model_path), num_threads=1)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    step, zero = source["quantization"]
    shades = np.int8([zero, min(127, zero + round(1 / step))])
    size = round(1 / (BIN_THZ * (time_ps[1] - time_ps[0])))
    window, heights = signal.windows.tukey(len(reference), 0.2), np.arange(HEIGHT)[:, np.newaxis]
    reference_amplitude = np.abs(fft.rfft(reference * window, size)[:BINS])

    def identify_trace(field):
        absorbance = -2 * np.log(
            np.abs(fft.rfft(field * window, size)[:BINS]) / reference_amplitude
        )
        curve = signal.savgol_filter(absorbance, 9, 2)
        row = np.rint((curve.max() - curve) / np.ptp(curve) * (HEIGHT - 1))
        last = np.append(row[0], row[:-1])
        line = (heights >= np.minimum(row, last)) & (heights <= np.maximum(row, last))
        image = np.where(line, shades[1], shades[0])
        interpreter.set_tensor(source["index"], image[np.newaxis, ..., np.newaxis])
        interpreter.invoke()
        return int(interpreter.get_tensor(result["index"]).argmax())

    return identify_trace


def read_csv(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)


if __name__ == "__main__":
    model, reference, *shots = sys.argv[1:]
    identify = create_identifier(model, *read_csv(reference))
    for shot in shots:
        print(shot, identify(read_csv(shot)[1]))
