// Numbers and facts as text.

export const number = value => value.toLocaleString("en", value < 100 ? {maximumSignificantDigits: 3}
                                                                      : {maximumFractionDigits: 0});
export const count = (value, noun, plural = noun + "s") => `${number(value)} ${value === 1 ? noun : plural}`;
export const phrase = (parts, separator = ", ") => parts.filter(Boolean).join(separator);
export const percent = fraction => Math.round(100 * fraction) + "%";

// As coordctl writes it, in the reader's time zone.
export function date(ms) {
    const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000);
    return local.toISOString().slice(0, 19).replace("T", " ");
}

export function duration(ms) {
    const seconds = Math.round(ms / 1000), minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
    if (seconds < 60) return (Math.max(0, ms) / 1000).toFixed(1) + " s";
    if (minutes < 60) return `${minutes} min ${seconds % 60} s`;
    if (hours < 48) return `${hours} h ${minutes % 60} min`;
    return `${Math.floor(hours / 24)} days ${hours % 24} h`;
}

export function size(bytes) {
    const power = Math.min(5, Math.floor(Math.log2(bytes) / 10));
    return power > 0 ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTP"[power - 1]}iB` : Math.round(bytes) + " B";
}

// These two take the `progress` of a job or a worker, which may be null.
export const fractionRead = progress => progress ? progress.bytes_read / progress.bytes_total : 0;

export function progressText(progress) {
    if (!progress) return "";
    if (progress.bytes_read >= progress.bytes_total) return `pass ${progress.pass} all read`;
    return `${Math.floor(100 * progress.bytes_read / progress.bytes_total)}% of pass ${progress.pass}`;
}
