# A NumPy array: np.frombuffer(data, dtype).reshape(shape). It is absent if dtype is empty.
string name
string dtype
uint32[] shape
uint8[] data
