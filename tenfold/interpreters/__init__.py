"""The engines that run IR without a C compiler."""
