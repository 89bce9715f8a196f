"""The server: two protocols and a page, on the public interface of a model."""
